package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// box is a lab that ends with its stage, if not before.
type box struct {
	*lab.Lab
	stage *stage
	dir   string
	close func()
}

// newBox has a cable for each port of a config, OVS if that needs it, and no service running.
func (s *stage) newBox(text string) (*box, error) {
	c, err := config.ReadValid("site", strings.NewReader(text))
	dir, dirErr := os.MkdirTemp(s.dir, "")
	if err := errors.Join(err, dirErr); err != nil {
		return nil, err
	}
	l, err := lab.New(dir, harness.Program())
	if err != nil {
		return nil, err
	}
	b := &box{Lab: l, stage: s, dir: dir, close: sync.OnceFunc(func() { _ = l.Close() })}
	s.atEnd(b.close)
	// A socket's path must be short.
	if l.OVS.Dir, err = os.MkdirTemp("", "ovs"); err != nil {
		return nil, err
	}
	return b, l.Plug(c)
}

// idleBox is one whose services run, with no config.
func (s *stage) idleBox(text string) (*box, error) {
	b, err := s.newBox(text)
	if err == nil {
		err = b.Start()
	}
	if err == nil {
		_, err = b.Converge(s)
	}
	return b, err
}

// runningBox is one that has converged on a config.
func (s *stage) runningBox(text string) (*box, error) {
	b, err := s.idleBox(text)
	if err == nil {
		_, err = b.apply(text)
	}
	return b, err
}

// apply times the command, from its start to its end.
func (b *box) apply(text string) (float64, error) { return b.measureApply(text, wallTime) }

func (b *box) measureApply(text string, measure meter) (float64, error) {
	file := filepath.Join(b.dir, "site.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return 0, err
	}
	awaitQuiet()
	return measure(b, func() error {
		_, err := output(b.Node, b.Command("apply", "--timeout=5m", file))
		return err
	})
}

// processes returns the PIDs of the services and their supervisor.
func (b *box) processes() (pids []int, err error) {
	for _, service := range b.Status().Services {
		parent, parentErr := procNumber(service.PID, "status", "PPid:")
		pids, err = append(pids, service.PID, parent), errors.Join(err, parentErr)
	}
	if len(pids) == 0 {
		return nil, errors.New("the node's status names no service")
	}
	slices.Sort(pids)
	return slices.Compact(pids), err
}

// tool runs another program on the node.
func (b *box) tool(input, program string, args ...string) (string, error) {
	command := exec.Command(program, args...)
	command.Stdin, command.Env = strings.NewReader(input), append(os.Environ(), b.Environment()...)
	return output(b.Node, command)
}

func output(place lab.Place, command *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	if err := harness.Execute(place, command, &stdout, &stderr); err != nil {
		return "", fmt.Errorf("%.100s: %w: %.500s%.500s", command, err, &stderr, &stdout)
	}
	return stdout.String(), nil
}
