package journal

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// clockSetAfter is earlier than any build of holdfast. A wall clock that shows an earlier time has not been set.
var clockSetAfter = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

// arrange sorts events, corrects their times and sets their ages. The last three arguments describe the present moment.
func arrange(events []Event, bootID string, now time.Time, uptime time.Duration) []Event {
	boots := splitByBoot(events, bootID)
	// elapsed is the least time that has passed since the end of a boot: the time for which the later boots are known to have run.
	var elapsed time.Duration
	for i, boot := range slices.Backward(boots) {
		last, running := boot[len(boot)-1], boot[0].BootID == bootID
		end, endUptime := last.Time, last.Uptime
		if running {
			end, endUptime = now, uptime
		}
		// A node without a battery for its clock boots in 1970, or at a time that it has saved earlier.
		clockIsSet := end.After(clockSetAfter) && (i == 0 || !end.Before(boots[i-1][len(boots[i-1])-1].Time))
		correctTimes(boot, end.Add(-endUptime))
		for j := range boot {
			e := &boot[j]
			if e.age = elapsed + endUptime - e.Uptime; clockIsSet && !running {
				e.age = max(e.age, now.Sub(e.Time))
			}
		}
		elapsed += endUptime - boot[0].Uptime
	}
	return slices.Concat(boots...)
}

// splitByBoot returns the sorted events of each boot, oldest boot first.
func splitByBoot(events []Event, running string) [][]Event {
	byID := map[string][]Event{}
	for _, e := range events {
		byID[e.BootID] = append(byID[e.BootID], e)
	}
	boots := slices.Collect(maps.Values(byID))
	for _, boot := range boots {
		slices.SortFunc(boot, func(a, b Event) int {
			return cmp.Or(cmp.Compare(a.Uptime, b.Uptime), cmp.Compare(a.Service, b.Service))
		})
		number := slices.MaxFunc(boot, func(a, b Event) int { return cmp.Compare(a.Boot, b.Boot) }).Boot
		for i := range boot {
			boot[i].Boot = number
		}
	}
	slices.SortFunc(boots, func(a, b []Event) int {
		switch running {
		case a[0].BootID:
			return 1
		case b[0].BootID:
			return -1
		}
		return cmp.Or(cmp.Compare(a[0].Boot, b[0].Boot), a[0].Time.Compare(b[0].Time), cmp.Compare(a[0].BootID, b[0].BootID))
	})
	return boots
}

// correctTimes rewrites the times that were read before a step of the wall clock. began is the boot's time by the clock's last setting.
func correctTimes(boot []Event, began time.Time) {
	for i := range boot {
		e := &boot[i]
		corrected := began.Add(e.Uptime)
		if corrected.Sub(e.Time).Abs() <= clockTolerance {
			corrected = e.Time
		}
		if i > 0 && corrected.Before(boot[i-1].Time) {
			corrected = boot[i-1].Time
		}
		if e.Count > 0 {
			e.Since = corrected.Add(e.Since.Sub(e.Time))
		}
		e.Time = corrected
	}
}
