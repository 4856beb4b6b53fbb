package kernel

// The owner marks. They outlive the process that set them, so they never change.
const (
	// LinkGroup is the group of the links that zedrouter makes. It spells "hf" and a number.
	LinkGroup = 0x68660001
	// LeavingLinkGroup holds such links for the moment before they are deleted together.
	LeavingLinkGroup = LinkGroup | 2

	// PortGroup is the group of the bonds, VLANs and bridges that nim makes.
	PortGroup = 0x68660010
	// ContainerGroup is the group of the veths that the CNI plugin makes for other programs' bridges.
	ContainerGroup = 0x68660020
	// RouterProtocol marks zedrouter's routes and rules.
	RouterProtocol = 104
	// PortProtocol marks nim's routes and rules.
	PortProtocol = 105
)

// MadeByZedrouter reports whether zedrouter made the link.
func (l *Link) MadeByZedrouter() bool {
	return l != nil && (l.Group == LinkGroup || l.Group == LeavingLinkGroup)
}

// MadeByNim reports whether nim made the link.
func (l *Link) MadeByNim() bool { return l != nil && l.Group == PortGroup }

// IsPortBridge reports whether the link is a bridge that nim made.
func (l *Link) IsPortBridge() bool { return l.MadeByNim() && l.Kind == BridgeKind }
