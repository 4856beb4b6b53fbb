package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func (c *cli) readStatus() status.Node {
	return status.NewReader(c.dirs.Persist, c.dirs.Runtime).Read()
}

func (c *cli) statusCommand() *cobra.Command {
	var watch bool
	var wait time.Duration
	command := c.withJSONFlag(&cobra.Command{
		Use: "status [NAME]", Short: "Show the services, ports, networks, apps and devices", Args: cobra.MaximumNArgs(1),
		Long:              "With a name, ID or KIND/NAME, shows what is wanted of that object, what is observed, and what it waits for.",
		ValidArgsFunction: c.completeNames(),
		RunE: func(command *cobra.Command, args []string) error {
			waits := command.Flags().Changed("wait")
			switch {
			case watch && waits:
				return invalid("--watch and --wait do not go together")
			case watch && !c.json && terminal.Is(os.Stdout):
				return c.redrawStatus(command.Context(), args)
			case watch:
				return c.watchStatus(command.Context(), args)
			case !waits:
				return c.showStatus(c.readStatus(), args)
			}
			return c.showWhen(command.Context(), wait, node.Converged, args)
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

// showWhen waits until done returns true for the status, and then shows the status. After the timeout it shows the status and fails.
func (c *cli) showWhen(ctx context.Context, timeout time.Duration, done func(status.Node) bool, args []string) error {
	now := c.await(ctx, timeout, true, done)
	if err := c.showStatus(now, args); err != nil || done(now) {
		return err
	}
	return notConverged(now)
}

// redrawStatus keeps the status on a terminal's screen. Besides each change, it redraws when the terminal is resized, and
// each second for the counters and times.
func (c *cli) redrawStatus(ctx context.Context, args []string) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes, resized, tick := make(chan status.Node), make(chan os.Signal, 1), time.Tick(time.Second)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	go node.Follow(ctx, c.dirs, func(now status.Node) bool {
		select {
		case changes <- now:
		case <-ctx.Done():
		}
		return false
	})
	for now := c.readStatus(); err == nil; {
		out.Redraw(func() { err = c.showStatus(now, args) })
		select {
		case now = <-changes:
		case <-resized:
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// watchStatus prints the status again after each change.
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
		err = c.showStatus(now, args)
		say("")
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

func printController(n status.Node) {
	if c := n.Controller; c != nil {
		contact := "no contact since the boot"
		if !c.LastContact.IsZero() {
			contact = fmt.Sprintf("last contact %v ago", max(time.Since(c.LastContact), 0).Truncate(time.Second))
		}
		say("source: %s", cmp.Or(n.Source, "none"))
		if out.Sentence(fmt.Sprintf("controller: %s, device %s, %s", c.URL, cmp.Or(c.UUID, "not known yet"), contact)); c.Error != "" {
			out.Sentence("the last attempt failed: " + c.Error)
		}
		if c.UploadError != "" {
			out.Sentence("the last upload failed: " + c.UploadError)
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
		out.Sentence(fmt.Sprintf("generation %d, not converged: %s", n.Generation, n.Pending[0]))
	}
	if n.Trial != nil {
		out.Sentence(describeTrial(n.Trial))
	}
	printController(n)
	for _, warning := range n.Warnings {
		out.Sentence("warning: " + warning)
	}
	if len(n.Silenced) > 0 {
		say("silenced: %d; holdfast status --json has the messages", len(n.Silenced))
	}
	printSection([]string{"SERVICE", "STATE", "PID", "GENERATION", "REPAIRS"}, n.Services, func(s status.Service) [][]string {
		state := map[bool]string{true: stateCell("running", s.Stale), false: "stopped"}[s.Running]
		return [][]string{{s.Name, state, cell(s.PID), cell(s.Generation), fmt.Sprint(s.Repairs)}}
	})
	printPorts(n.Ports)
	printSection([]string{"NETWORK", "STATE", "BRIDGE", "SUBNET", "PORT", ""}, n.Networks, func(w status.Network) [][]string {
		if w.Reason == "" && w.Overlay != nil && w.Overlay.Held != 0 {
			w.Reason = fmt.Sprintf("%d entries held, as the last feed is not complete", w.Overlay.Held)
		}
		return [][]string{{w.Name, stateCell(w.State, w.Stale), cell(w.Bridge), addressCell(w.Subnet, w.Subnet6), cell(w.Port), w.Reason}}
	})
	printSection([]string{"APP", "STATE", "NETWORK", "IP", "MAC", "LINK", ""}, n.Apps, appRows)
	printSection([]string{"DEVICE", "STATE", "PCI", "CARD", "DRIVER", "VFS", "VF DRIVER", ""}, n.Devices, func(d status.Device) [][]string {
		card, vfs := cell(cmp.Or(d.Model, d.Card)), fmt.Sprintf("%d/%d", d.NumVFs, d.TotalVFs)
		return [][]string{{d.Name, stateCell(d.State, d.Stale), d.PCI, card, cell(d.Driver), vfs, cell(d.VFDriver), d.Reason}}
	})
}

// printPorts prints the table of ports. It has a column for LLDP neighbours only if a port has one.
func printPorts(ports []status.Port) {
	const neighbourColumn = 5
	heard := slices.ContainsFunc(ports, func(p status.Port) bool { return p.Neighbour != nil })
	withNeighbour := func(row []string, text string) []string {
		if heard {
			return slices.Insert(row, neighbourColumn, text)
		}
		return row
	}
	printSection(withNeighbour([]string{"PORT", "STATE", "INTERFACE", "ADDRESSES", "GATEWAY", ""}, "NEIGHBOUR"), ports, func(p status.Port) [][]string {
		neighbour := "-"
		if p.Neighbour != nil {
			neighbour = p.Neighbour.System + " " + p.Neighbour.Port
		}
		row := []string{p.Name, stateCell(p.State, p.Stale), cell(p.Interface), addressCell(p.Addresses...), addressCell(p.Gateway, p.Gateway6), p.Reason}
		return [][]string{withNeighbour(row, neighbour)}
	})
}

// printSection prints an empty line and a table of the objects, if there are any.
func printSection[T any](header []string, objects []T, rowsOf func(T) [][]string) {
	var rows [][]string
	for _, object := range objects {
		rows = append(rows, rowsOf(object)...)
	}
	if len(rows) > 0 {
		say("")
		out.Table(header, rows)
	}
}

// appRows returns a row for each interface. The first row also has the app's name and state.
func appRows(a status.App) [][]string {
	rows := [][]string{{a.Name, stateCell(a.State, a.Stale), "-", "-", "-", "-", a.Reason}}
	for index, i := range a.Interfaces {
		if index > 0 {
			rows = append(rows, []string{"", stateCell(i.State, a.Stale), "", "", "", "", i.Reason})
		}
		copy(rows[index][2:], []string{cell(i.Network), addressCell(i.IP, i.IP6), cell(i.MAC), cell(i.HostInterface)})
	}
	return rows
}
