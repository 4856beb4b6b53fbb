package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func (c *cli) readStatus() status.Node {
	return status.NewReader(c.dirs.Persist, c.dirs.Runtime).Read()
}

func (c *cli) statusCommand() *cobra.Command {
	var watch bool
	var wait time.Duration
	command := c.reports(&cobra.Command{
		Use: "status [NAME]", Short: "Show the services, ports, networks, apps and devices", Args: cobra.MaximumNArgs(1),
		Long:              "With a name, ID or KIND/NAME, shows what is wanted of that object, what is observed, and what it waits for.",
		ValidArgsFunction: c.completeNames(),
		RunE: func(command *cobra.Command, args []string) error {
			waits := command.Flags().Changed("wait")
			switch {
			case watch && waits:
				return invalid("--watch and --wait do not go together")
			case watch:
				return c.watchStatus(command.Context(), args)
			case !waits:
				return c.showStatus(c.readStatus(), args)
			}
			now := c.await(command.Context(), wait, node.Converged)
			if err := c.showStatus(now, args); err != nil || now.Converged {
				return err
			}
			return notConverged(now)
		},
	})
	command.Flags().BoolVar(&watch, "watch", false, "show the status again whenever it changes")
	command.Flags().DurationVar(&wait, "wait", 0, "wait this long for the node to converge, and exit 1 if it does not")
	return command
}

func (c *cli) showStatus(now status.Node, args []string) error {
	switch {
	case len(args) > 0:
		return c.showObject(now, args[0])
	case c.json:
		return printJSON(now)
	}
	printStatus(now)
	return nil
}

func (c *cli) watchStatus(ctx context.Context, args []string) (err error) {
	var last status.Node
	node.Follow(ctx, c.dirs, func(now status.Node) bool {
		if reflect.DeepEqual(now, last) {
			return false
		}
		if last = now; c.json && len(args) == 0 {
			err = json.NewEncoder(os.Stdout).Encode(now)
			return err != nil
		}
		if isTerminal(os.Stdout) {
			fmt.Print("\x1b[H\x1b[2J")
		}
		err = c.showStatus(now, args)
		fmt.Println()
		return err != nil
	})
	return err
}

func stateCell(state status.State, stale bool) string {
	if stale {
		return string(state) + " (stale)"
	}
	return string(state)
}

// validCell shows those of an IPv4 and an IPv6 value that are set.
func validCell[T interface {
	IsValid() bool
	fmt.Stringer
}](values ...T) string {
	return listCell(slices.DeleteFunc(values, func(value T) bool { return !value.IsValid() }))
}

func printController(n status.Node) {
	if c := n.Controller; c != nil {
		contact := "no contact since the boot"
		if !c.LastContact.IsZero() {
			contact = fmt.Sprintf("last contact %v ago", max(time.Since(c.LastContact), 0).Truncate(time.Second))
		}
		say("source: %s", cmp.Or(n.Source, "none"))
		if say("controller: %s, device %s, %s", c.URL, cmp.Or(c.UUID, "not known yet"), contact); c.Error != "" {
			say("the last attempt failed: %s", c.Error)
		}
	}
	if n.Override != nil {
		say("%s", describeOverride(n.Override))
	}
}

func printStatus(n status.Node) {
	if n.Converged {
		say("generation %d, converged", n.Generation)
	} else {
		say("generation %d, not converged: %s", n.Generation, n.Pending[0])
	}
	if n.Trial != nil {
		say("%s", describeTrial(n.Trial))
	}
	printController(n)
	for _, warning := range n.Warnings {
		say("warning: %s", warning)
	}
	var services, ports, networks, apps, devices [][]string
	for _, s := range n.Services {
		state := map[bool]string{true: "running", false: "stopped"}[s.Running]
		if s.Running && s.Stale {
			state += " (stale)"
		}
		services = append(services, []string{s.Name, state, cell(s.PID), cell(s.Generation), fmt.Sprint(s.Repairs)})
	}
	for _, p := range n.Ports {
		ports = append(ports, []string{p.Name, stateCell(p.State, p.Stale), cell(p.Interface), listCell(p.Addresses), validCell(p.Gateway, p.Gateway6), p.Reason})
	}
	for _, w := range n.Networks {
		networks = append(networks, []string{w.Name, stateCell(w.State, w.Stale), cell(w.Bridge), validCell(w.Subnet, w.Subnet6), cell(w.Port), cmp.Or(w.Reason, heldNote(w))})
	}
	for _, a := range n.Apps {
		apps = append(apps, appRows(a)...)
	}
	for _, d := range n.Devices {
		vfs := fmt.Sprintf("%d/%d", d.NumVFs, d.TotalVFs)
		devices = append(devices, []string{d.Name, stateCell(d.State, d.Stale), d.PCI, cell(cmp.Or(d.Model, d.Card)), cell(d.Driver), vfs, cell(d.VFDriver), d.Reason})
	}
	for _, table := range []struct {
		header []string
		rows   [][]string
	}{
		{[]string{"SERVICE", "STATE", "PID", "GENERATION", "REPAIRS"}, services},
		{[]string{"PORT", "STATE", "INTERFACE", "ADDRESSES", "GATEWAY", ""}, ports},
		{[]string{"NETWORK", "STATE", "BRIDGE", "SUBNET", "PORT", ""}, networks},
		{[]string{"APP", "STATE", "NETWORK", "IP", "MAC", "LINK", ""}, apps},
		{[]string{"DEVICE", "STATE", "PCI", "CARD", "DRIVER", "VFS", "VF DRIVER", ""}, devices},
	} {
		if len(table.rows) > 0 {
			fmt.Println()
			printTable(table.header, table.rows)
		}
	}
}

// appRows has a row for each interface. The first is also the app's.
func appRows(a status.App) [][]string {
	rows := [][]string{{a.Name, stateCell(a.State, a.Stale), "-", "-", "-", "-", a.Reason}}
	for index, i := range a.Interfaces {
		if index > 0 {
			rows = append(rows, []string{"", stateCell(i.State, a.Stale), "", "", "", "", i.Reason})
		}
		copy(rows[index][2:], []string{cell(i.Network), validCell(i.IP, i.IP6), cell(i.MAC), cell(i.HostInterface)})
	}
	return rows
}

func heldNote(n status.Network) string {
	if n.Overlay == nil || n.Overlay.Held == 0 {
		return ""
	}
	return fmt.Sprintf("%d entries held, as the last feed is not complete", n.Overlay.Held)
}
