package doctor

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/events"
	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/redact"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxListing limits the output that is kept of one command, as another program may have millions of routes or rules.
const maxListing = 32 * bounded.MiB

func output(ctx context.Context, command ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stdout, stderr, err := bounded.Output(exec.CommandContext(ctx, command[0], command[1:]...), maxListing)
	return append(stdout, stderr...), err
}

func asJSON[T any](value T) []byte {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return []byte(err.Error())
	}
	return append(text, '\n')
}

// listings returns the commands whose output goes into a bundle. They are the system's own tools, so a
// bug in holdfast cannot distort the output.
func (e *Report) listings() map[string][]string {
	commands := map[string][]string{
		"links": {"ip", "-details", "address"}, "routes": {"ip", "route", "show", "table", "all"}, "rules": {"ip", "rule"},
		"firewall": {"nft", "list", "ruleset"},
	}
	if e.needsOVS() {
		commands["ovs"], commands["flows"] = []string{"ovs-vsctl", "show"}, []string{"ovs-ofctl", "dump-flows", reserved.OVSBridge}
	}
	return commands
}

// events returns the journal as text, which ends with the error if a part of the journal cannot be read.
func (e *Report) events(ctx context.Context) (text []byte) {
	err := events.Query{}.Each(ctx, e.dirs, func(event journal.Event) error {
		text = fmt.Appendln(text, terminal.OneLine(events.Line(event)))
		return nil
	}, nil)
	if err != nil {
		text = fmt.Appendln(text, err)
	}
	return text
}

// Bundle returns the findings and the node's state as a gzipped tar file. It copies no stored file, so the bundle has no key or token.
func (e *Report) Bundle(ctx context.Context, version string) ([]byte, error) {
	var asked, packed bytes.Buffer
	err := config.Write(&asked, e.stored.Asked)
	files := map[string][]byte{
		"version.txt": []byte(version + "\n"), "doctor.json": asJSON(e), "status.json": asJSON(e.status), "config.yaml": asked.Bytes(),
		"history.json": asJSON(e.stored.History.Entries()), "allocations.json": asJSON(e.stored.Allocations),
	}
	files["events.txt"] = e.events(ctx)
	for name, command := range e.listings() {
		text, err := output(ctx, command...)
		if err != nil {
			text = fmt.Appendln(text, err)
		}
		files[name+".txt"] = text
	}
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		text := redact.URLs(files[name])
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: "holdfast/" + name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now().Truncate(time.Second)}))
		_, writeErr := archive.Write(text)
		err = errors.Join(err, writeErr)
	}
	err = errors.Join(err, archive.Close(), zipped.Close())
	return packed.Bytes(), err
}
