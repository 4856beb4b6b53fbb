package attach

import "fmt"

// Cause is the kind of an [Error]. Each runtime's protocol reports it in its own terms.
type Cause int

// The causes. An error from the disk or the kernel has none.
const (
	// Invalid means that the same request would be refused again.
	Invalid Cause = iota + 1
	// Unavailable means that the same request may succeed later.
	Unavailable
	// Outage is Unavailable on a network whose attached containers are cut off too.
	Outage
	// BadNamespace, BadContainerID and BadInterface blame one of the runtime's arguments.
	BadNamespace
	BadContainerID
	BadInterface
)

// Error is a refusal to attach or detach a container.
type Error struct {
	Cause   Cause
	Message string
}

func (e *Error) Error() string { return e.Message }

func errorf(cause Cause, format string, args ...any) error {
	return &Error{cause, fmt.Sprintf(format, args...)}
}
