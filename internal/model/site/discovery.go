package site

// The types of ICMPv6 by which hosts on a link find each other.
const (
	ListenerQuery          = 130
	ListenerReport         = 131
	ListenerDone           = 132
	RouterSolicitation     = 133
	RouterAdvertisement    = 134
	NeighbourSolicitation  = 135
	NeighbourAdvertisement = 136
	Redirect               = 137
	ListenerReport2        = 143
)
