// Package transition derives events from changes of status and config. Its functions are pure.
//
// A nil status stands for an object that does not exist. Equal inputs give no event.
package transition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// State returns the event, if any, for a change of an object's state or code. A new wording of the reason is no event.
func State(kind config.Kind, before, now *status.Object) []journal.Entry {
	if now == nil {
		// A card is inactive while no config names it, and that status goes away when a config does.
		if before == nil || kind == config.KindDevice && before.State == status.Inactive {
			return nil
		}
		return []journal.Entry{{Object: journal.Object(kind, before.Name), Code: journal.Removed, Message: "removed"}}
	}
	e := journal.Entry{Object: journal.Object(kind, now.Name), Code: now.Code, Message: string(now.State) + ": " + now.Reason}
	switch {
	case before != nil && before.State == now.State && before.Code == now.Code && before.Name == now.Name:
		return nil
	case before == nil && now.State == status.Inactive:
		return nil
	case now.State == status.Online:
		e.Code, e.Message = journal.Online, "online"
	case now.State == status.Inactive:
		e.Code, e.Message = journal.Inactive, "inactive"
	}
	if before != nil && before.Name != now.Name {
		e.Message += fmt.Sprintf("; renamed from %q", before.Name)
	}
	return []journal.Entry{e}
}

// Port returns the events for a change of a port's carrier, bond members and health, which [State] does not cover.
func Port(before, now status.Port) (entries []journal.Entry) {
	add := func(code status.Code, format string, args ...any) {
		entries = append(entries, journal.Entryf(journal.Object(config.KindPort, now.Name), code, format, args...))
	}
	switch {
	case now.Carrier && !before.Carrier:
		add(journal.CarrierUp, "interface %s has a carrier", now.Interface)
	case !now.Carrier && before.Carrier:
		add(journal.CarrierDown, "interface %s has lost its carrier", cmp.Or(before.Interface, now.Interface))
	}
	if was, is := before.Bond, now.Bond; was != nil && is != nil && (was.Active != is.Active || !slices.Equal(was.Failed, is.Failed)) {
		add(journal.BondChanged, "working: %s; failed: %s; active: %s", listed(is.Working), listed(is.Failed), cmp.Or(is.Active, "-"))
	}
	switch h := now.Health; {
	case h.State == before.Health.State && h.Stage == before.Health.Stage:
	case h.State == status.Healthy:
		add(journal.Healthy, "healthy")
	case h.Stage == status.StageLink || h.Stage == status.StageAddress: // The port's state has the same reason.
	case h.State == status.Degraded:
		add(journal.Degraded, "degraded at stage %s: %s", h.Stage, h.Reason)
	case h.State == status.Unhealthy:
		add(journal.Unhealthy, "unhealthy at stage %s: %s", h.Stage, h.Reason)
	}
	return entries
}

// Trial returns the event, if any, for a step of the trial of the ports. Its object is the config on trial.
func Trial(before, now status.Probe) []journal.Entry {
	if now.State == before.State && now.Generation == before.Generation && now.LastResort == before.LastResort {
		return nil
	}
	object, earlier := Generation(now.Generation), fmt.Sprint("generation ", now.Fallback)
	if now.LastResort {
		earlier = "DHCP on every port"
	}
	failure := fmt.Sprintf("the ports of generation %d fail at %s: %s", now.Generation, now.Stage, now.Reason)
	switch now.State {
	case status.ProbeTrial:
		return []journal.Entry{journal.Entryf(object, journal.TrialStarted, "trying the ports of generation %d", now.Generation)}
	case status.ProbePassed:
		return []journal.Entry{journal.Entryf(object, journal.TrialPassed, "the ports of generation %d reach the probe", now.Generation)}
	case status.ProbeChecking:
		return []journal.Entry{journal.Entryf(object, journal.TrialChecking, "trying %s, as %s", earlier, failure)}
	case status.ProbeFallback:
		return []journal.Entry{journal.Entryf(object, journal.TrialFallback, "the ports have fallen back to %s, which reaches the probe", earlier)}
	case status.ProbeFailed:
		return []journal.Entry{journal.Entryf(object, journal.TrialFailed, "no config reaches the probe; %s", failure)}
	}
	return nil
}

// Warnings returns the events for the warnings of a service that have gone, and for those that have appeared. A warning
// that is replaced by another warning with the same code has not gone.
func Warnings(service string, before, now []status.Detail) (entries []journal.Entry) {
	var appeared []journal.Entry
	for _, w := range now {
		if !slices.Contains(before, w) {
			appeared = append(appeared, journal.Entryf(Service(service), w.Code, "warning: %s", w.Message))
		}
	}
	for _, w := range before {
		if !slices.Contains(now, w) && !slices.ContainsFunc(appeared, func(e journal.Entry) bool { return e.Code == w.Code }) {
			entries = append(entries, journal.Entryf(Service(service), journal.WarningCleared, "%s is over: %s", w.Code, w.Message))
		}
	}
	return append(entries, appeared...)
}

// Service returns the object of a service's own events.
func Service(name string) string { return journal.Object("service", name) }

// mostAtOnce is the number of events with the same kind and code that [Summarize] leaves as they are.
const mostAtOnce = 20

// Summarize replaces many simultaneous events that have the same kind and code by one event about KIND/*.
func Summarize(entries []journal.Entry) (summary []journal.Entry) {
	if len(entries) <= mostAtOnce {
		return entries
	}
	type class struct {
		kind string
		code status.Code
	}
	names := map[class][]string{}
	for _, e := range entries {
		c := class{e.Kind(), e.Code}
		names[c] = append(names[c], e.Name())
	}
	for _, e := range entries {
		c := class{e.Kind(), e.Code}
		switch all, unreported := names[c]; {
		case !unreported:
		case len(all) <= mostAtOnce:
			summary = append(summary, e)
		default:
			summary = append(summary, journal.Entryf(journal.Object(c.kind, "*"), c.code, "%s; the first: %s", Abridged(all), e.Message))
			delete(names, c)
		}
	}
	return summary
}

// Abridged lists the first few names, and counts the rest.
func Abridged(names []string) string {
	const most = 3
	if len(names) <= most+1 {
		return listed(names)
	}
	return fmt.Sprintf("%s and %d more", listed(names[:most]), len(names)-most)
}

func listed(names []string) string { return cmp.Or(strings.Join(names, ", "), "-") }
