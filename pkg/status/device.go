package status

import "github.com/holdfast-edge/holdfast/pkg/config"

// Device is the status of an SR-IOV card or an accelerator. A card that is not in the config has
// its PCI address as ID and name, is inactive, and has no ExtraInfo.
type Device struct {
	Object
	Inventory
	ExtraInfo *ExtraInfo `json:"extra_info,omitempty"`
	// Resource is the name under which the device's free VFs are offered to Kubernetes.
	Resource string `json:"resource,omitempty"`
	// AsFound is the card's original state, which is restored when the device is removed from the config.
	AsFound AsFound `json:"as_found,omitzero"`
	// Differences names each way in which the card is not as its config asks.
	Differences []string `json:"differences,omitempty"`
}

// ExtraInfo is what the config expects of a device. A setting that the config leaves out is absent.
type ExtraInfo struct {
	Driver   string  `json:"expected_driver,omitempty"`
	NumVFs   *uint16 `json:"expected_numvfs,omitempty"`
	VFDriver string  `json:"expected_vf_driver,omitempty"`
}

// AsFound is a card's state before holdfast changed it. A setting that was never changed is absent.
type AsFound struct {
	// Driver may be [config.NoDriver].
	Driver string            `json:"driver,omitempty"`
	NumVFs *uint16           `json:"sriov_numvfs,omitempty"`
	Mode   config.SwitchMode `json:"mode,omitempty"`
}

// Inventory is a card as it was observed. It never holds a value that the config expects.
type Inventory struct {
	Function
	// Card is the vendor and device ID, like "8086:0d5c". It is empty if there is no card.
	Card  string `json:"card,omitempty"`
	Class string `json:"class,omitempty"`
	// Model is set for the accelerators that holdfast knows.
	Model    string `json:"model,omitempty"`
	NUMANode *int   `json:"numa_node,omitempty"`
	TotalVFs int    `json:"sriov_totalvfs"`
	NumVFs   int    `json:"sriov_numvfs"`
	// VFDriver is the driver of the VFs. It is empty unless all VFs are bound to the same driver.
	VFDriver string            `json:"sriov_vf_driver"`
	Mode     config.SwitchMode `json:"mode,omitempty"`
	VFs      []VF              `json:"vfs,omitempty"`
}

// Function is one PCI function.
type Function struct {
	PCI string `json:"pci"`
	// Driver is empty if the function is bound to no driver.
	Driver     string `json:"driver"`
	IOMMUGroup string `json:"iommu_group,omitempty"`
	// Interface is the function's network interface. In an [Inventory], it is empty for a VF that an app holds.
	Interface string `json:"interface,omitempty"`
}

// VF is one virtual function. The settings, such as MAC and VLAN, apply only to the VF of a NIC.
type VF struct {
	Index int `json:"index"`
	Function
	MAC        config.MAC     `json:"mac,omitzero"`
	VLAN       uint16         `json:"vlan,omitempty"`
	Trust      bool           `json:"trust,omitempty"`
	SpoofCheck bool           `json:"spoofchk,omitempty"`
	QoS        uint8          `json:"qos,omitempty"`
	MinTxRate  config.Bitrate `json:"min_tx_rate,omitempty"`
	MaxTxRate  config.Bitrate `json:"max_tx_rate,omitempty"`
	// LinkState is empty for [config.LinkAuto].
	LinkState config.LinkState `json:"link_state,omitempty"`
	// MTU is the MTU of the VF's interface, whether the interface is on the node or in an app.
	MTU int `json:"mtu,omitempty"`
	// Holder is absent for a free VF, and on a card that is not in the config.
	Holder Holder `json:"holder,omitzero"`
	// CDIDevice is the name by which a container runtime knows the VF, such as "holdfast.io/vf=fec0-0".
	CDIDevice string `json:"cdi_device,omitempty"`
	// Telemetry is only in the output of "holdfast status DEVICE", which asks pf_bb_config for it.
	Telemetry *Telemetry `json:"telemetry,omitempty"`
}

// Holder is who has a VF.
type Holder struct {
	Kind HolderKind `json:"kind"`
	// Name is an app's or port's name, a container's ID, or a pod's NAMESPACE/NAME. It is empty if it is not known.
	Name string `json:"name,omitempty"`
}

// HolderKind is a kind of [Holder].
type HolderKind string

// The kinds of holder. A container has its VF from the CNI plugin, and a pod from the kubelet. HolderOther is a program that has
// moved the VF's interface to another namespace.
const (
	HolderApp       HolderKind = "app"
	HolderPort      HolderKind = "port"
	HolderContainer HolderKind = "container"
	HolderPod       HolderKind = "pod"
	HolderOther     HolderKind = "other"
)

// Telemetry is what pf_bb_config says of one VF of an accelerator.
type Telemetry struct {
	// State is the name of a DPDK bbdev status, like "configured", "active" or "fatal_err".
	State string `json:"state"`
	// Counters is by the kind of operation, like "5gul", "5gdl" or "fft".
	Counters map[string]QueueCounters `json:"counters,omitempty"`
}

// QueueCounters are the card's own 32-bit registers, which wrap around.
type QueueCounters struct {
	CodeBlocks uint32 `json:"code_blocks"`
	Bytes      uint32 `json:"bytes"`
}

// Claim is a virtual function that an app has asked for. Its PCI address is set only while the VF is assigned to the app.
type Claim struct {
	Condition
	// Device is the device's name.
	Device string `json:"device"`
	VF     int    `json:"vf"`
	Function
	MAC  config.MAC `json:"mac,omitzero"`
	VLAN uint16     `json:"vlan,omitempty"`
	// TokenFile has the VF token that vfio asks for, if the PF is on vfio-pci.
	TokenFile string `json:"token_file,omitempty"`
}
