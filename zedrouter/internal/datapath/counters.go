package datapath

import "github.com/holdfast-edge/holdfast/internal/sys/kernel"

// LinkCounters returns a link's counters. For a link that the back end has deleted, it returns the last counters, until [Backend.ForgetCounters].
func (b *Backend) LinkCounters(index int) kernel.LinkCounters { return b.drivers.LinkCounters(index) }

// ForgetCounters drops the last counters of the links that had gone by the end of a pass.
func (b *Backend) ForgetCounters(result Result) { b.drivers.ForgetCounters(result.Links) }
