package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/lab/fleet"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/internal/testkit/manual"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// cmd/holdfast has the tests of the manual that need no node.

// readersNode is a running node, on which the manual's examples are tried.
type readersNode struct {
	*lab.Lab
	t   *testing.T
	ctx context.Context
}

func newReadersNode(t *testing.T) readersNode {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	n := readersNode{harness.NewLab(t), t, ctx}
	n.check(n.Start())
	return n
}

func (n readersNode) check(err error) {
	if n.t.Helper(); err != nil {
		n.t.Fatal(err)
	}
}

func (n readersNode) read(text string) config.Config {
	document, err := config.Read("example", strings.NewReader(text))
	n.check(err)
	return document.Config
}

func (n readersNode) minimal() config.Config {
	return n.read(manual.ReadRepoFile(n.t, "examples/minimal.yaml"))
}

func (n readersNode) apply(c config.Config) {
	_, err := n.Apply(n.ctx, c)
	n.check(err)
}

// run runs holdfast at the top of the tree, and returns all that it prints.
func (n readersNode) run(input string, args ...string) (string, error) {
	var output strings.Builder
	command := n.Command(args...)
	command.Dir, command.Stdin = manual.Root, strings.NewReader(input)
	err := harness.Execute(n.Node, command, &output, &output)
	return output.String(), err
}

func TestManualConfigsComeOnline(t *testing.T) {
	for _, block := range manual.Blocks(t, "yaml") {
		// Bonds and cards need the VM.
		if strings.Contains(block.Text, "bond:") || strings.Contains(block.Text, "devices:") {
			continue
		}
		t.Run(block.Place, func(t *testing.T) {
			n := newReadersNode(t)
			n.apply(n.read(block.Text))
		})
	}
}

func TestManualFeedIsTaken(t *testing.T) {
	n := newReadersNode(t)
	configs := manual.Blocks(t, "yaml")
	n.apply(n.read(configs[slices.IndexFunc(configs, func(b manual.Block) bool { return strings.Contains(b.Text, "type: overlay") })].Text))
	for _, block := range manual.Blocks(t, "jsonl") {
		if output, err := n.run(block.Text, "fdb", "sync", "mesh"); err != nil {
			t.Errorf("%s: %v\n%s", block.Place, err, output)
		}
	}
}

// Each block of JSON is a CNI config list, for the README's node.
// The configs for a switch network and for a VF need more than the minimal node. The scenarios cni-ipam and cni-legacy run those.
func TestManualCNIConfigsAttachAContainer(t *testing.T) {
	for _, block := range manual.Blocks(t, "json") {
		if strings.Contains(block.Text, `"network": "floor"`) || strings.Contains(block.Text, `"deviceID"`) {
			continue
		}
		n := newReadersNode(t)
		n.apply(n.minimal())
		r, err := newRuntime(n.Lab, filepath.Dir(n.LogPath))
		n.check(err)
		t.Cleanup(func() { _ = r.destroyAll() })
		n.check(errors.Join(r.create("pod"), os.WriteFile(r.path("pods.conflist"), []byte(block.Text), 0o600)))
		var output strings.Builder
		add := r.command("env", "cnitool", "add", "pods", r.path("pod"))
		add.Stdout, add.Stderr = &output, &output
		n.check(r.start(add))
		if err := add.Wait(); err != nil || !strings.Contains(output.String(), `"address": "10.10.0.`) {
			t.Errorf("%s: %v\n%s", block.Place, err, &output)
		}
	}
}

// likeness lets times and counts of pings differ, except that no loss must stay none.
func likeness(shown string) *regexp.Regexp {
	pattern := regexp.MustCompile(`\d+(\\\.\d+)?m?s\b`).ReplaceAllLiteralString(regexp.QuoteMeta(shown), `[\d.]+m?s`)
	pattern = regexp.MustCompile(`[1-9]\d* of `).ReplaceAllLiteralString(pattern, `\d+ of `)
	return regexp.MustCompile(`\A` + regexp.MustCompile(`\d+ pings`).ReplaceAllLiteralString(pattern, `\d+ pings`) + `\z`)
}

// Each transcript begins on a running node that has eth0 and no config.
func TestManualTranscriptsAreWhatIsPrinted(t *testing.T) {
	for _, block := range manual.Blocks(t, "console") {
		t.Run(block.Place, func(t *testing.T) {
			n := newReadersNode(t)
			n.check(n.Plug(n.minimal()))
			n.check(lab.Eventually(n.ctx, func() error {
				if slices.ContainsFunc(n.Status().Services, func(s status.Service) bool { return !s.Running }) {
					return errors.New("the services do not start")
				}
				return nil
			}))
			steps := strings.Split(block.Text, "$ holdfast ")
			if steps[0] != "" {
				t.Fatal("it does not begin with a command of holdfast")
			}
			for _, step := range steps[1:] {
				line, shown, _ := strings.Cut(step, "\n")
				n.check(lab.Eventually(n.ctx, func() error {
					printed, _ := n.run("", strings.Fields(line)...)
					if likeness(shown).MatchString(printed) {
						return nil
					}
					err := fmt.Errorf("holdfast %s prints:\n%s", line, printed)
					// On a busy machine, a command that gives up early may have more to list.
					if !strings.Contains(line, "--timeout") {
						t.Fatal(err)
					}
					return err
				}))
			}
		})
	}
}

func (n readersNode) scrape(address string) (text []byte, err error) {
	err = n.Node.Do(func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		defer conn.Close()
		fmt.Fprintf(conn, "GET /metrics HTTP/1.0\r\n\r\n")
		text, err = io.ReadAll(conn)
		return err
	})
	return text, err
}

func TestManualAndAlertsNameTheMetricsThatAreServed(t *testing.T) {
	var listed []string
	for _, row := range manual.Rows(t, "docs/operations.md", "`holdfast_`") {
		listed = append(listed, manual.Quoted(row[0])...)
	}
	slices.Sort(listed)
	for _, used := range regexp.MustCompile(`holdfast_(\w+)`).FindAllStringSubmatch(manual.ReadRepoFile(t, "deploy/alerts.yaml"), -1) {
		if !slices.Contains(listed, used[1]) {
			t.Errorf("an alert uses %s, which is no metric", used[0])
		}
	}

	// Only a node with a local network, a controller and a rule that has decided something has them all.
	const address = "127.0.0.1:9477"
	n := newReadersNode(t)
	n.apply(n.minimal())
	n.Stop(syscall.SIGTERM)
	controller, err := fleet.Start(n.Outside, t.TempDir(), false)
	n.check(err)
	t.Cleanup(controller.Close)
	n.check(n.Start(append(controller.Flags, "--metrics", address)...))
	n.check(lab.Eventually(n.ctx, func() error {
		_, _ = n.run("", "exec", "client", "--", "ping", "-c1", "-W1", "192.0.2.1")
		text, err := n.scrape(address)
		var served []string
		for _, name := range regexp.MustCompile(`# TYPE holdfast_(\w+)`).FindAllSubmatch(text, -1) {
			served = append(served, string(name[1]))
		}
		if slices.Sort(served); err == nil && !slices.Equal(served, listed) {
			err = fmt.Errorf("the node serves %v\nand docs/operations.md lists %v", served, listed)
		}
		return err
	}))
}
