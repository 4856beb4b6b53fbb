package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// statusObject is one object of a node's status, with its kind and its index in the status's list for that kind.
type statusObject struct {
	status.Object
	kind  config.Kind
	index int
}

func statusObjects(n status.Node, kinds []config.Kind) (objects []statusObject) {
	add := func(kind config.Kind, only status.Node) {
		for i, object := range only.Objects() {
			objects = append(objects, statusObject{object, kind, i})
		}
	}
	add(config.KindPort, status.Node{Ports: n.Ports})
	add(config.KindNetwork, status.Node{Networks: n.Networks})
	add(config.KindApp, status.Node{Apps: n.Apps})
	add(config.KindDevice, status.Node{Devices: n.Devices})
	return slices.DeleteFunc(objects, func(o statusObject) bool { return len(kinds) > 0 && !slices.Contains(kinds, o.kind) })
}

// find returns the single object that matches a name, an ID, KIND/NAME or KIND/ID, or else a pod's name.
// If kinds are given, it searches only those kinds.
func find(n status.Node, name string, kinds ...config.Kind) (statusObject, error) {
	objects := statusObjects(n, kinds)
	// KIND/ID comes first, so that every object has a name that is not ambiguous.
	if i := slices.IndexFunc(objects, func(o statusObject) bool { return name == string(o.kind)+"/"+o.ID }); i >= 0 {
		return objects[i], nil
	}
	pods := lists.Filter(objects, func(o statusObject) bool {
		return o.kind == config.KindApp && namesPod(name, n.Apps[o.index].Container)
	})
	objects = slices.DeleteFunc(objects, func(o statusObject) bool {
		return name != o.ID && name != o.Name && name != string(o.kind)+"/"+o.Name
	})
	spell := func(o statusObject) string { return string(o.kind) + "/" + o.ID }
	if len(objects) == 0 {
		objects, spell = pods, func(o statusObject) string { return o.Name }
	}
	if len(objects) == 1 {
		return objects[0], nil
	}
	if len(objects) == 0 {
		what := "port, network, app or device"
		if len(kinds) == 1 {
			what = string(kinds[0])
		}
		return statusObject{}, invalid("no %s is named %q; 'holdfast status' lists them", what, name)
	}
	return statusObject{}, invalid("%q is ambiguous; use one of %s", name, strings.Join(lists.Map(objects, spell), ", "))
}

// namesPod reports whether name is POD, app/POD or NAMESPACE/POD for a container.
func namesPod(name string, c *status.Container) bool {
	return c != nil && c.Pod != "" && slices.Contains([]string{c.Pod, "app/" + c.Pod, c.PodNamespace + "/" + c.Pod}, name)
}

func (c *cli) completeNames(kinds ...config.Kind) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if len(args) == 0 && c.begin(command) == nil {
			names = lists.Map(statusObjects(c.readStatus(), kinds), func(o statusObject) string { return o.Name })
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
