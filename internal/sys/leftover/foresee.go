package leftover

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Foresee returns the warnings that a config would get on this node. It only reads, and needs no service to run.
func Foresee(dirs store.Dirs, next []config.Port, reported []status.Port) ([]string, error) {
	links, host, err := readHost()
	if err != nil {
		return nil, fmt.Errorf("cannot look for what other programs have left on the ports: %w", err)
	}
	nim := pubsub.NewSubscriber(dirs.State(store.Nim))
	ledger := store.Ledger.Table(nim)
	if err := nim.Update().Err(); err != nil {
		return nil, fmt.Errorf("cannot tell holdfast's addresses from those of other programs: %w", err)
	}
	host.Ours = func(a kernel.Address) bool {
		_, noted := ledger.Items()[a.LedgerKey().String()]
		return noted
	}
	// nim knows best which link has a port's addresses. Without its word, the config's selector must do.
	holders := map[string]string{}
	for _, link := range links.ByName {
		if link.IsEthernet() {
			holders[config.Port{MAC: link.PermanentMAC}.Selector()] = link.Name
		}
	}
	for _, p := range reported {
		holders[cmp.Or(p.Selector, p.Interface)] = p.Link()
	}
	ports := make([]Port, len(next))
	for i, p := range next {
		ports[i] = Port{p, cmp.Or(holders[p.Selector()], p.Selector())}
	}
	return Warnings(ports, host), nil
}

func readHost() (kernel.Links, Host, error) {
	conn, err := kernel.Dial()
	if err != nil {
		return kernel.Links{}, Host{}, err
	}
	defer conn.Close()
	links, linksErr := conn.Links()
	addresses, addressesErr := conn.ListAddresses(links)
	routes, routesErr := conn.FindRoutes(links, kernel.RouteFilter{Table: unix.RT_TABLE_MAIN, To: func(to netip.Prefix) bool { return to.Bits() == 0 }})
	return links, Host{Addresses: addresses, Routes: routes}, errors.Join(linksErr, addressesErr, routesErr)
}
