package kernel

import "github.com/holdfast-edge/holdfast/internal/model/reserved"

// MadeByZedrouter reports whether zedrouter made the link.
func (l *Link) MadeByZedrouter() bool {
	return l != nil && (l.Group == reserved.AppGroup || l.Group == reserved.LeavingGroup)
}

// MadeByNim reports whether nim made the link.
func (l *Link) MadeByNim() bool { return l != nil && l.Group == reserved.PortGroup }

// MadeForContainer reports whether the CNI plugin made the link for another program's bridge, or zedrouter for a runtime to take.
func (l *Link) MadeForContainer() bool {
	return l != nil && (l.Group == reserved.ContainerGroup || l.Group == reserved.HandoverGroup)
}

// IsPortBridge reports whether the link is a bridge that nim made.
func (l *Link) IsPortBridge() bool { return l.MadeByNim() && l.Kind == BridgeKind }
