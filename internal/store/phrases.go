package store

// The phrases in a status that another part of holdfast looks for.
const (
	BehindOn     = "has not caught up with "
	RefusesPorts = "refuses the ports: "
	PortsRunOn   = "the ports run on "
)
