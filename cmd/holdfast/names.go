package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// named is one object of a node's status, and its position among those of its kind.
type named struct {
	status.Object
	kind  config.Kind
	index int
}

func namedObjects(n status.Node, kinds []config.Kind) (objects []named) {
	for i, port := range n.Ports {
		objects = append(objects, named{port.Object, config.KindPort, i})
	}
	for i, network := range n.Networks {
		objects = append(objects, named{network.Object, config.KindNetwork, i})
	}
	for i, app := range n.Apps {
		objects = append(objects, named{app.Object, config.KindApp, i})
	}
	for i, device := range n.Devices {
		objects = append(objects, named{device.Object, config.KindDevice, i})
	}
	return slices.DeleteFunc(objects, func(o named) bool { return len(kinds) > 0 && !slices.Contains(kinds, o.kind) })
}

// find returns the one object, of these kinds if any are given, that a name, ID or KIND/NAME means.
func find(n status.Node, name string, kinds ...config.Kind) (named, error) {
	objects := namedObjects(n, kinds)
	// KIND/ID comes first, so that every object has a name that is not ambiguous.
	if i := slices.IndexFunc(objects, func(o named) bool { return name == string(o.kind)+"/"+o.ID }); i >= 0 {
		return objects[i], nil
	}
	objects = slices.DeleteFunc(objects, func(o named) bool {
		return name != o.ID && name != o.Name && name != string(o.kind)+"/"+o.Name
	})
	if len(objects) == 1 {
		return objects[0], nil
	}
	if len(objects) == 0 {
		what := "port, network, app or device"
		if len(kinds) == 1 {
			what = string(kinds[0])
		}
		return named{}, invalid("no %s is named %q; 'holdfast status' lists them", what, name)
	}
	var choices []string
	for _, o := range objects {
		choices = append(choices, string(o.kind)+"/"+o.ID)
	}
	return named{}, invalid("%q is ambiguous; use one of %s", name, strings.Join(choices, ", "))
}

func (c *cli) completeNames(kinds ...config.Kind) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if len(args) == 0 && c.begin(command) == nil {
			for _, o := range namedObjects(c.readStatus(), kinds) {
				names = append(names, o.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
