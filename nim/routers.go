package nim

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// advertisedTopic has the resolvers that routers have named, by the port's selector.
	advertisedTopic pubsub.Topic[[]netip.Addr] = "advertised-resolvers"
	// storedLifetime is for those that an earlier process heard of: a router may pause that long.
	storedLifetime = 30 * time.Minute
	maxAdvertised  = 8
	solicitEvery   = 4 * time.Second
)

// routers does the part of SLAAC that the kernel leaves to us.
type routers struct {
	events    *kernel.Listener
	solicited map[string]time.Time
	// resolvers has the time at which each one expires, by the port's selector.
	resolvers map[string]map[netip.Addr]time.Time
	servers   map[string][]netip.Addr

	mutex sync.Mutex
	// heard is the same by link index, since the last pass.
	heard map[int]map[netip.Addr]time.Time
}

func loadRouters(s *service.Service) (*routers, error) {
	stored, err := advertisedTopic.Published(s.State)
	if err != nil {
		return nil, err
	}
	return openRouters(stored, s.Wake)
}

func openRouters(stored map[string][]netip.Addr, wake func()) (r *routers, err error) {
	r = &routers{solicited: map[string]time.Time{}, resolvers: map[string]map[netip.Addr]time.Time{}, heard: map[int]map[netip.Addr]time.Time{}}
	for selector, servers := range stored {
		r.resolvers[selector] = map[netip.Addr]time.Time{}
		for _, server := range servers {
			r.resolvers[selector][server] = time.Now().Add(storedLifetime)
		}
	}
	r.events, err = kernel.Listen(unix.NETLINK_ROUTE, []int{unix.RTNLGRP_ND_USEROPT}, false, r.note, wake)
	return r, err
}

// put adds what routers have advertised to a batch for the service's durable store.
func (r *routers) put(b *pubsub.Batch) { advertisedTopic.Replace(b, r.servers) }

// note takes an option of an advertisement, which the kernel keeps nowhere to be read again.
func (r *routers) note(event kernel.Event) bool {
	const header, advertisementSize = 16, 16 // struct nduseroptmsg; an advertisement without options
	if event.Type != unix.RTM_NEWNDUSEROPT || len(event.Data) < header {
		return false
	}
	size, index := int(binary.NativeEndian.Uint16(event.Data[2:])), int(binary.NativeEndian.Uint32(event.Data[4:]))
	packet := append(make([]byte, advertisementSize), event.Data[header:min(header+size, len(event.Data))]...)
	packet[0] = byte(ipv6.ICMPTypeRouterAdvertisement)
	message, _ := ndp.ParseMessage(packet)
	advertisement, _ := message.(*ndp.RouterAdvertisement)
	if advertisement == nil || len(advertisement.Options) == 0 {
		return false
	}
	option, names := advertisement.Options[0].(*ndp.RecursiveDNSServer)
	if !names {
		return false
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.heard[index] == nil {
		r.heard[index] = map[netip.Addr]time.Time{}
	}
	for _, server := range option.Servers {
		if server.IsGlobalUnicast() || server.IsLinkLocalUnicast() {
			r.heard[index][server] = time.Now().Add(option.Lifetime)
		}
	}
	return true
}

// follow asks for an advertisement on each port that lacks one, and returns their resolvers.
func (r *routers) follow(w *wiring, now view) map[string][]netip.Addr {
	r.events.CatchUp()
	r.mutex.Lock()
	heard := r.heard
	r.heard = map[int]map[netip.Addr]time.Time{}
	r.mutex.Unlock()
	known, solicited, servers := map[string]map[netip.Addr]time.Time{}, map[string]time.Time{}, map[string][]netip.Addr{}
	for _, p := range w.ports {
		if !p.SLAAC {
			continue
		}
		own := map[netip.Addr]time.Time{}
		maps.Copy(own, r.resolvers[p.Selector()])
		if link := now.links.ByName[p.holder]; link != nil && link.Running {
			for server, expires := range heard[link.Index] {
				if _, listed := own[server]; listed || len(own) < maxAdvertised {
					own[server] = expires
				}
			}
			// The kernel asks only when a link comes up, and keeps no resolvers for us.
			lacks := r.solicited[link.Name].IsZero() || !now.advertisedOn(link.Name) || now.misrankedOn(link.Name)
			if solicited[link.Name] = r.solicited[link.Name]; lacks && time.Since(solicited[link.Name]) >= solicitEvery && solicit(link) == nil {
				solicited[link.Name] = time.Now()
			}
		}
		maps.DeleteFunc(own, func(_ netip.Addr, expires time.Time) bool { return !time.Now().Before(expires) })
		if known[p.Selector()] = own; len(own) > 0 {
			servers[p.Selector()] = slices.SortedFunc(maps.Keys(own), netip.Addr.Compare)
		}
	}
	r.resolvers, r.solicited, r.servers = known, solicited, servers
	return servers
}

// misrankedOn reports whether a link has default routes from routers, and none at the metric that is
// set for them. The kernel moves such a route only when its router is heard again.
func (v view) misrankedOn(link string) (misranked bool) {
	metric := kernel.Setting{Link: link, Key: advertisedMetric}.Read(v.links)
	for _, r := range v.routes {
		if r.Link == link && r.Protocol == unix.RTPROT_RA && r.To == kernel.Anywhere6 {
			if misranked = metric != "" && metric != strconv.Itoa(r.Metric); !misranked {
				break
			}
		}
	}
	return misranked
}

func solicit(link *kernel.Link) error {
	conn, err := (&net.ListenConfig{Control: kernel.OnDevice(link.Name)}).ListenPacket(context.Background(), "ip6:ipv6-icmp", "")
	if err != nil {
		return err
	}
	message, err := ndp.MarshalMessage(&ndp.RouterSolicitation{Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: link.MAC[:]}}})
	if err == nil {
		_, err = ipv6.NewPacketConn(conn).WriteTo(message, &ipv6.ControlMessage{HopLimit: ndp.HopLimit, IfIndex: link.Index}, &net.IPAddr{IP: net.IPv6linklocalallrouters})
	}
	return errors.Join(err, conn.Close())
}
