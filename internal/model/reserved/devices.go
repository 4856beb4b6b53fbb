package reserved

// The usual directories in which container runtimes look for CDI specs, and the kubelet for device plugins.
const (
	CDIDir           = "/run/cdi"
	KubeletPluginDir = "/var/lib/kubelet/device-plugins"
)
