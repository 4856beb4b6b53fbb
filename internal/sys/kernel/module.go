package kernel

import "golang.org/x/sys/unix"

// BridgeFilteringLoaded reports whether bridges can hand their traffic to the IP firewall.
func BridgeFilteringLoaded() bool {
	return unix.Access("/proc/sys/net/bridge", unix.F_OK) == nil || unix.Access("/sys/module/br_netfilter", unix.F_OK) == nil
}

// LoadBridgeFiltering tries to load br_netfilter, and reports whether it is there.
func LoadBridgeFiltering() bool {
	if !BridgeFilteringLoaded() {
		RequestModule("br_netfilter")
	}
	return BridgeFilteringLoaded()
}

// RequestModule has the kernel try to load a module. The name can have at most 15 characters.
func RequestModule(name string) {
	// Asked by root about an unknown interface, the kernel loads the module of that name.
	if fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		if request, err := unix.NewIfreq(name); err == nil {
			_ = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request)
		}
		_ = unix.Close(fd)
	}
}
