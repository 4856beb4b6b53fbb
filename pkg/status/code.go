package status

import "slices"

// Code names the kind of a reason or a warning. Scripts should match the code, as the wording may
// change in any release. docs/codes.md lists all codes, and none is ever withdrawn.
type Code string

// The codes on which other parts of holdfast act.
const (
	// CodePortsRefused means that nim refuses the config of all ports.
	CodePortsRefused Code = "ports-refused"
	// CodePortsFallback marks a port that is not as configured because nim has fallen back.
	CodePortsFallback Code = "ports-fallback"
	// CodeFeedsBehind means that zedrouter has not yet applied all forwarding entries.
	CodeFeedsBehind Code = "feeds-behind"
)

// Detail is a warning, or a reason why the node has not converged, with its code.
type Detail struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (n *Node) addPending(code Code, message string) {
	n.Pending, n.PendingDetails = append(n.Pending, message), append(n.PendingDetails, Detail{code, message})
}

// addWarning keeps the warnings sorted, and leaves out one that another service has given too.
func (n *Node) addWarning(code Code, message string) {
	if i, found := slices.BinarySearch(n.Warnings, message); !found {
		n.Warnings, n.WarningDetails = slices.Insert(n.Warnings, i, message), slices.Insert(n.WarningDetails, i, Detail{code, message})
	}
}
