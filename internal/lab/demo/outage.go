package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
)

// leaveBy waits until the outside sees both the node and web come from a port.
func (t *tour) leaveBy(ctx context.Context, port string) error {
	return lab.Eventually(ctx, func() error {
		for _, place := range []lab.Place{t.Node, t.place("web")} {
			ctx, cancel := context.WithTimeout(ctx, silence/5)
			err := expect(ctx, place, anyLocal, http(visitor), lab.Answer{Server: "outside", Client: t.portAddress(port)})
			if cancel(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *tour) deadISP(ctx context.Context) (string, error) {
	loss, err := t.underPing(ctx, func() (err error) {
		if t.restoreISP, err = t.CutISP("eth0"); err != nil {
			return err
		}
		return t.leaveBy(ctx, "lte")
	})
	return "wan's ISP dies behind a live gateway, and the node and web move to lte: " + describeGap(loss), err
}

func (t *tour) returningISP(ctx context.Context) (string, error) {
	var took time.Duration
	loss, err := t.underPing(ctx, func() error {
		start := time.Now()
		defer func() { took = since(start) }()
		if err := t.restoreISP(); err != nil {
			return err
		}
		return t.leaveBy(ctx, "wan")
	})
	return fmt.Sprintf("the ISP is back, and both return to wan after %v: %s", took, describeGap(loss)), err
}

func describeGap(loss lab.Loss) string {
	return fmt.Sprintf("a gap of %v, and %d of %d pings lost", loss.Gap.Round(time.Millisecond), loss.Lost, loss.Sent)
}
