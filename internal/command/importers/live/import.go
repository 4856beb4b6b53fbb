package live

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxNamed is how many links or rules one note names.
const maxNamed = 8

// importer has the state of one [Import].
type importer struct {
	Machine
	byIndex map[int]Link
	// ports is in the order of the links.
	ports []*draft.Port
	// untouched has the links that belong to other programs or to holdfast. Their routes are not listed.
	untouched map[string]bool
	notes     []draft.Note
}

// Import returns the config that sets a machine up as it is, with a note for each part of the setup that the config lacks.
func Import(m Machine) (draft.Result, error) {
	in := &importer{Machine: m, byIndex: map[int]Link{}, untouched: map[string]bool{}}
	for _, l := range m.Links {
		in.byIndex[l.Index] = l
	}
	in.importLinks()
	carried := in.importRoutes()
	in.notes = append(in.notes, draft.SetCosts(in.ports)...)
	in.checkRanks(carried)
	in.importResolvers()
	if len(m.Rules) > 0 {
		in.omit(briefly(m.Rules), "holdfast has no key for policy routing; it routes each port's addresses through that port")
	}
	if len(m.Neighbours) > 0 {
		in.omit(briefly(m.Neighbours), "holdfast has no key for permanent neighbours")
	}
	if m.Managed {
		in.omit("holdfast's own gateways and routes", "holdfast already manages ports here; 'holdfast show' prints the config that it runs")
	}
	in.noteManagers()
	in.note(draft.Untouched, "firewall rules, sysctls, qdiscs, ethtool settings, IPv6 link-local addresses, and addresses' labels, scopes and peers", "they were not read")
	c, err := draft.Settle(config.Config{Ports: lists.Map(in.ports, func(p *draft.Port) config.Port { return p.Port })},
		func(_ config.Kind, name, why string) { in.omit(name+" with its addresses and routes", why) })
	return draft.NewResult(c, in.notes), err
}

func (in *importer) note(heading draft.Heading, subject, why string) {
	in.notes = append(in.notes, draft.Note{Heading: heading, Subject: subject, Why: why})
}

func (in *importer) omit(subject, why string) { in.note(draft.Omitted, subject, why) }

// omitOnError lists the subject if the port has refused it.
func (in *importer) omitOnError(subject string, err error) {
	if err != nil {
		in.omit(subject, err.Error())
	}
}

func (in *importer) port(link string) *draft.Port {
	return lists.First(in.ports, func(p *draft.Port) bool { return p.Interface == link })
}

func briefly(names []string) string {
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return strings.Join(names, ", ")
}

func (in *importer) noteManagers() {
	for _, m := range in.Managers {
		how := "stop and disable it before you apply, in a way that leaves the addresses in place"
		switch m.Name {
		case "dhclient", "udhcpc", "dhcpcd":
			how = "end it with SIGKILL before you apply, so that it leaves its address in place, and keep it from starting at boot"
		case "systemd-networkd":
			how = "set KeepConfiguration=yes in its .network files, then stop and disable it and its socket before you apply"
		}
		in.note(draft.Review, fmt.Sprintf("%s (process %d)", m.Name, m.PID), "it must let go of the ports: "+how)
	}
}

// hasDHCPClient reports whether a DHCPv4 client names the link on its command line.
func (in *importer) hasDHCPClient(link string) bool {
	return slices.ContainsFunc(in.Managers, func(m Manager) bool {
		return (m.Name == "dhclient" || m.Name == "udhcpc") && !slices.Contains(m.Args, "-6") && (slices.Contains(m.Args, link) || slices.Contains(m.Args, "-i"+link))
	})
}
