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
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/openflow"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

// readTimeout bounds a read, because all networks wait for it. Changes run in the background and have no such limit.
const readTimeout = 5 * time.Second

// maxOutput is far above the listing of the largest site's flows.
const maxOutput = 256 * bounded.MiB

// timedCache caches the result of a read. The read's timeout doubles each time that it expires, because a busy node might
// otherwise never get an answer.
type timedCache[T any] struct {
	cache     kernel.Cache[T]
	doublings int
}

// get calls read unless the cached value has this version. A caller that expects a large answer asks for extra time.
func (c *timedCache[T]) get(version uint64, extra time.Duration, read func(context.Context) (T, error)) (T, error) {
	return c.cache.Get(version, func() (T, error) {
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout<<c.doublings+extra)
		defer cancel()
		began := time.Now()
		value, err := read(ctx)
		if ctx.Err() != nil {
			c.doublings = min(c.doublings+1, 3)
		} else if time.Since(began) < readTimeout/2 {
			c.doublings = 0
		}
		return value, err
	})
}

// tools reaches the OVS that has its sockets in dir: its database, its flows' counters and its flow monitor directly,
// and all else through ovs-ofctl.
type tools struct{ dir string }

func (t tools) database() string { return filepath.Join(t.dir, "db.sock") }
func (t tools) openFlow() string { return filepath.Join(t.dir, reserved.OVSBridge+".mgmt") }

func (t tools) bridge() openflow.Bridge { return openflow.Bridge(t.openFlow()) }
func (t tools) client() ovsdb.Client    { return ovsdb.Client("unix:" + t.database()) }

// command prepares ovs-ofctl for our bridge. The action has any options, and the subcommand last.
func (t tools) command(ctx context.Context, action string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "ovs-ofctl", slices.Concat([]string{"--no-names"}, strings.Fields(action), []string{"unix:" + t.openFlow()}, args)...)
	// Kill ovs-ofctl if this process dies, or its change could arrive after those of the next zedrouter.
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

// valueAfter returns the value, without any mask, that follows a label in a line of ovs-ofctl's output. It is empty if there is none.
func valueAfter(line, label string) string {
	_, value, _ := strings.Cut(line, label)
	if end := strings.IndexAny(value, " ,/)\n"); end >= 0 {
		return value[:end]
	}
	return value
}

// numberAfter is valueAfter for a decimal or hexadecimal number. It returns zero if there is none.
func numberAfter(line, label string) uint64 {
	number, _ := strconv.ParseUint(valueAfter(line, label), 0, 64)
	return number
}
