package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// InterfaceACL has what the flow logs of an app interface cite from the controller's config.
type InterfaceACL struct {
	Name string `json:"name"`
	// Rules and Implicit are as in [config.EntryIDs].
	Rules    []int32   `json:"rules,omitempty"`
	Implicit int       `json:"implicit,omitempty"`
	PortMaps []PortMap `json:"port_maps,omitempty"`
	// Invalid is true if the node refuses the interface's config, and so keeps running the earlier config.
	Invalid bool `json:"invalid,omitempty"`
}

// PortMap is an ACL entry that publishes the node's ports from First to Last on the app's port To.
type PortMap struct {
	ID       int32           `json:"id"`
	Protocol config.Protocol `json:"protocol"`
	First    uint16          `json:"first"`
	Last     uint16          `json:"last"`
	To       uint16          `json:"to"`
	Remote   netip.Prefix    `json:"remote,omitzero"`
}

// Equal reports whether two ACLs are the same.
func (a InterfaceACL) Equal(b InterfaceACL) bool {
	return a.Name == b.Name && a.Implicit == b.Implicit && a.Invalid == b.Invalid && slices.Equal(a.Rules, b.Rules) && slices.Equal(a.PortMaps, b.PortMaps)
}

// aclsOf returns the ACLs of each app that has an interface on a network with a flow log, by the app's ID.
func aclsOf(document *config.Document) map[string][]InterfaceACL {
	logged, faults := map[string]bool{}, map[string][]config.Place{}
	for _, network := range document.Config.Networks {
		logged[network.ID] = !network.NoFlowLog
	}
	for _, problem := range document.Problems {
		if problem.Kind == config.KindApp {
			faults[problem.ID] = append(faults[problem.ID], problem.Place)
		}
	}
	acls := map[string][]InterfaceACL{}
	for _, app := range document.Config.Apps {
		ids := document.EntryIDs[app.ID]
		if acls[app.ID] != nil || len(ids) != len(app.Interfaces) || !slices.ContainsFunc(app.Interfaces, func(i config.Interface) bool { return logged[i.Network] }) {
			continue
		}
		for index, i := range app.Interfaces {
			acls[app.ID] = append(acls[app.ID], InterfaceACL{
				Name: truncate(cmp.Or(i.Name, fmt.Sprint("eth", index))), Rules: ids[index].Rules, Implicit: ids[index].Implicit,
				PortMaps: portMapsOf(i.Publish, ids[index].Publish),
				Invalid: slices.ContainsFunc(faults[app.ID], func(fault config.Place) bool {
					faulty, inInterface := fault.Interface()
					return !inInterface || faulty == index
				}),
			})
		}
		// The ids must never keep a config from being stored.
		if tooLarge(acls[app.ID]) {
			acls[app.ID] = lists.Map(acls[app.ID], func(a InterfaceACL) InterfaceACL { return InterfaceACL{Name: a.Name} })
		}
		if tooLarge(acls[app.ID]) {
			delete(acls, app.ID)
		}
	}
	return acls
}

func tooLarge(acls []InterfaceACL) bool {
	encoded, _ := json.Marshal(acls)
	return len(encoded) > pubsub.MaxObjectSize/4
}

// portMapsOf joins the published ports that a port map with a range has become.
func portMapsOf(published []config.Publish, ids []int32) (portMaps []PortMap) {
	for i, p := range published {
		next := PortMap{ID: ids[i], Protocol: p.Protocol, First: p.Port, Last: p.Port, To: p.To, Remote: p.Remote}
		if last := len(portMaps) - 1; last >= 0 {
			before := next
			if before.First, before.Last = portMaps[last].First, p.Port-1; before == portMaps[last] {
				portMaps[last].Last++
				continue
			}
		}
		portMaps = append(portMaps, next)
	}
	return portMaps
}
