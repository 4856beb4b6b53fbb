package devicemgr

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/fec"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// This file has the steps that start and stop pf_bb_config, which programs an accelerator's queues.

func (d *driver) ownTokenPath() string {
	return filepath.Join(d.dirs.Persist, store.Devicemgr, "vf-token")
}

func (d *driver) token(t target) (string, error) {
	if t.TokenFile != "" {
		return fec.TokenIn(t.TokenFile)
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return fec.Token(d.ownTokenPath(), filepath.Join(d.dirs.Runtime, store.Devicemgr, "vf-token"))
}

// loadJob returns the run of pf_bb_config that a target asks for, if any, with its files read.
func (d *driver) loadJob(t target, card string) (job fec.Job, err error) {
	job = fec.Job{Card: inventory.Accelerators[card].Program, PCI: t.PCI, Config: t.PFBBConfig, Text: t.PFBBConfigText, Table: t.PFBBFFTTable, Dir: d.daemonDir}
	if !t.HasQueueConfig() {
		return job, nil
	}
	if t.Driver == config.VFIO {
		job.Token, err = d.token(t)
	}
	if err == nil {
		err = job.Load()
	}
	return job, err
}

// checkPFBBConfig returns an error if pf_bb_config cannot be run for this card.
func (s cardState) checkPFBBConfig() error {
	if s.job.Card == "" {
		return fmt.Errorf("card %s is no accelerator that %s knows; remove pf_bb_config", s.Card, fec.Program)
	}
	if _, err := exec.LookPath(fec.Program); err != nil {
		return fmt.Errorf("%s is not in PATH; add it to the image", fec.Program)
	}
	if s.jobErr != nil {
		return fmt.Errorf("pf_bb_config: %w", s.jobErr)
	}
	return nil
}

// programmingSteps returns the step that runs or stops pf_bb_config, if one is needed. The step waits until no app uses the
// card, because programming removes the apps' queues. With vfio-pci, stopping the daemon also resets the card, and the kernel
// lets no new daemon open the PF while a VF is open. The step also waits for pods, unless it only restarts a daemon that has died.
func (s cardState) programmingSteps() []step {
	next := step{id: s.jobID(), stage: needsPF, resets: append(s.vfFunctions(), s.Function), run: s.program}
	switch wanted := s.target.HasQueueConfig(); {
	case !wanted && s.record.Programmed != "":
		next.difference, next.stage, next.run = "pf_bb_config is no longer wanted", independent, s.unprogram
	case !wanted:
		return nil
	case !s.jobIsDone():
		next.difference, next.restores = "pf_bb_config has not run with this file since the card was reset", s.record.Restarting == s.jobID()
	case s.target.Driver == config.VFIO && !s.daemonRunning:
		next.difference, next.restores = "pf_bb_config is not running", true
	default:
		return nil
	}
	return []step{next}
}

func (s cardState) jobIsDone() bool {
	return s.jobErr == nil && s.job.IsDone(fec.Receipt{Digest: s.record.Programmed, Table: s.record.Table})
}

func (s cardState) jobID() string { return fmt.Sprint("pf_bb_config ", s.job.Receipt()) }

func (s cardState) stopDaemon(ctx context.Context, d *driver) error {
	if err := fec.Stop(ctx, s.PCI); err != nil {
		return err
	}
	d.records.edit(s.PCI, func(c *cardRecord) { c.Programmed, c.Table = "", "" })
	return s.job.Clean()
}

// unprogram leaves the card without queues, as a boot does. On vfio-pci no reset is needed here:
// the driver resets the card when the daemon ends.
func (s cardState) unprogram(ctx context.Context, d *driver) error {
	if s.Driver != config.VFIO {
		if err := d.root.Function(s.PCI).Reset(); err != nil {
			return err
		}
	}
	return s.stopDaemon(ctx, d)
}

func (s cardState) program(ctx context.Context, d *driver) error {
	if s.jobIsDone() {
		d.records.edit(s.PCI, func(c *cardRecord) { c.Restarting = s.jobID() })
	}
	err := s.stopDaemon(ctx, d)
	if err == nil && strings.HasPrefix(s.Model, "N3000") {
		err = d.root.Function(s.PCI).EnableMemoryAndDMA()
	}
	if err == nil {
		err = s.job.Run(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", fec.Program, err)
	}
	receipt := s.job.Receipt()
	d.records.edit(s.PCI, func(c *cardRecord) { c.Programmed, c.Table, c.Restarting = receipt.Digest, receipt.Table, "" })
	return nil
}
