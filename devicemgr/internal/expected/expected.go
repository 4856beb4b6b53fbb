// Package expected writes the stored record of what the config expects of each device. Its topic is private and its only
// writer takes a config, so observed state can never overwrite that record.
package expected

import (
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// topic is keyed by the device's ID.
const topic pubsub.Topic[record] = "device-records"

type record struct {
	Name      string           `json:"name"`
	PCI       string           `json:"pci"`
	ExtraInfo status.ExtraInfo `json:"extra_info"`
}

// ExtraInfo returns what a device's record holds.
func ExtraInfo(d config.Device) status.ExtraInfo {
	return status.ExtraInfo{Driver: d.Driver, NumVFs: d.VFs, VFDriver: d.VFDriver}
}

// Put adds the writes to a batch that replace all stored records with the records of these devices.
func Put(b *pubsub.Batch, devices []config.Device) {
	records := map[string]record{}
	for _, d := range devices {
		records[d.ID] = record{d.Name, d.PCI, ExtraInfo(d)}
	}
	topic.Replace(b, records)
}
