package main

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/harness"
)

func switchCrashRow() row {
	return row{"ovs-vswitchd is up again after a crash, until 50 apps are online", "the promised limit", 1, 9, crashedSwitch}
}

func crashedSwitch(dir string) (sides, error) {
	site, err := largeSite()
	dir, absErr := filepath.Abs(dir)
	if err := errors.Join(err, absErr); err != nil {
		return sides{}, err
	}
	site.Networks, site.Apps = site.Networks[:10], site.Apps[:50]
	for i := range site.Networks {
		site.Networks[i].Backend = config.OVS
	}
	l, err := lab.New(dir, harness.Program())
	if err != nil {
		return sides{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	if err = l.Start(); err == nil {
		_, err = l.Apply(ctx, site)
	}
	return sides{
		baseline: func() (time.Duration, error) { return 2 * time.Second, nil },
		work: func() (time.Duration, error) {
			l.OVS.Kill(lab.Switch)
			err := lab.Eventually(ctx, func() error {
				if l.Status().Networks[0].State == status.Online {
					return errors.New("the crash is not noticed")
				}
				return nil
			})
			if err := errors.Join(err, l.OVS.Start()); err != nil {
				return 0, err
			}
			start := time.Now()
			_, err = l.Converge(ctx)
			return time.Since(start), err
		},
		end: func() { cancel(); _ = l.Close() },
	}, err
}
