package kernel

// The owner marks. They outlive the process that set them, so they never change.
const (
	// LinkGroup is the group of the links that zedrouter makes. It spells "hf" and a number.
	LinkGroup = 0x68660001
	// LeavingLinkGroup holds such links for the moment before they are deleted together.
	LeavingLinkGroup = LinkGroup | 2

	// RouterProtocol marks zedrouter's routes and rules.
	RouterProtocol = 104
	// PortProtocol marks nim's routes.
	PortProtocol = 105
)

// Own reports whether zedrouter made the link.
func (l *Link) Own() bool { return l != nil && (l.Group == LinkGroup || l.Group == LeavingLinkGroup) }
