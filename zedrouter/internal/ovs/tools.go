package ovs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

// readTimeout bounds a read, because all networks wait for it. Changes run in the background and have no such limit.
const readTimeout = 5 * time.Second

// maxOutput is far above the listing of the largest site's flows.
const maxOutput = 256 * bounded.MiB

// growingTimeout doubles after each read that has timed out. Otherwise a busy node would never get an answer.
type growingTimeout struct{ doublings int }

// read runs work with the timeout. A caller that expects a large answer adds more time.
func (p *growingTimeout) read(more time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout<<p.doublings+more)
	defer cancel()
	began, err := time.Now(), work(ctx)
	if ctx.Err() != nil {
		p.doublings = min(p.doublings+1, 3)
	} else if time.Since(began) < readTimeout/2 {
		p.doublings = 0
	}
	return err
}

// tools reaches the OVS that has its sockets in dir: its database directly, and its flows through ovs-ofctl.
type tools struct{ dir string }

func (t tools) database() string { return filepath.Join(t.dir, "db.sock") }
func (t tools) openFlow() string { return filepath.Join(t.dir, reserved.OVSBridge+".mgmt") }

func (t tools) client() ovsdb.Client { return ovsdb.Client("unix:" + t.database()) }

// command prepares ovs-ofctl for our bridge. The action has any options, and the subcommand last.
func (t tools) command(ctx context.Context, action string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "ovs-ofctl", slices.Concat([]string{"--no-names"}, strings.Fields(action), []string{"unix:" + t.openFlow()}, args)...)
	// Kill it when we die, or its change could arrive after those of the next zedrouter.
	command.Env, command.SysProcAttr = append(os.Environ(), "OVS_RUNDIR="+t.dir), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

func (t tools) ofctl(ctx context.Context, stdin io.Reader, action string, args ...string) ([]byte, error) {
	command := t.command(ctx, action, args...)
	command.Stdin = stdin
	output, stderr, err := bounded.Output(command, maxOutput)
	switch said := strings.TrimSpace(string(stderr)); {
	case err == nil:
	case ctx.Err() != nil:
		err = errors.New("ovs-ofctl has had no answer")
	case said != "":
		err = fmt.Errorf("%.300s (%w)", said[strings.LastIndexByte(said, '\n')+1:], err)
	}
	return output, err
}

// aggregate returns one figure of ovs-ofctl dump-aggregate, by its label, for the flows that match.
func (t tools) aggregate(ctx context.Context, match, label string) (sum uint64, err error) {
	output, err := t.ofctl(ctx, nil, "dump-aggregate", match)
	if _, text, _ := strings.Cut(string(output), label); err == nil {
		_, err = fmt.Sscan(text, &sum)
	}
	return sum, err
}
