package config

import "time"

// Probe puts each new config of the ports on trial: it must reach a URL through a management
// port, or the node falls back. The zero value means no probe.
type Probe struct {
	URL string `json:"url"`
	// CA is as in [Proxy].
	CA string `json:"ca,omitempty"`
	// Timeout is how long a config has to reach the URL.
	Timeout time.Duration `json:"timeout"`
	// Retry is how long after a fallback the new config is first tried again.
	Retry time.Duration `json:"retry"`
	// Controller is set by the node, never by a file. Any answer of the server then counts as success, and so does
	// a certificate that is wrong only in its dates, since a port is to blame for neither.
	Controller bool `json:"controller,omitempty"`
	// LastResort is set by the node too. If no stored config of the ports reaches the URL, DHCP is
	// tried on every Ethernet interface.
	LastResort bool `json:"last_resort,omitempty"`
	// NoRetry is set by the node too. A config that has failed is not tried again while the earlier one works.
	NoRetry bool `json:"no_retry,omitempty"`
}

const (
	defaultProbeTimeout = 40 * time.Second
	defaultProbeRetry   = 5 * time.Minute
)

func (p *Probe) keys(m *mapping) {
	if valueKey(m, "url", &p.URL, parseURL); !m.has("url") && m.isMapping {
		m.fail("", m.line, "probe needs a url")
	}
	valueKey(m, "ca", &p.CA, parseCA)
	defaultKey(m, "timeout", &p.Timeout, parseDuration(time.Second), defaultProbeTimeout)
	defaultKey(m, "retry", &p.Retry, parseDuration(time.Second), defaultProbeRetry)
}
