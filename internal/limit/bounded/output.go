package bounded

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	// stderrKept is how much is kept of the end of a program's error output.
	stderrKept = 4 * KiB
	// pipeTimeout limits the wait for output pipes that a child of the program still holds open after the program has exited.
	pipeTimeout = 10 * time.Second
)

// Output runs a program, and returns its output and the end of its error output. A program that
// prints more than the limit is killed; the error is then a [SizeError], and the output is its start.
func Output(command *exec.Cmd, limit Size) (stdout, stderr []byte, err error) {
	out, errOut := &head{limit: limit, command: command}, &tail{}
	command.Stdout, command.Stderr, command.WaitDelay = out, errOut, pipeTimeout
	if err = command.Run(); out.overflowed {
		err = fmt.Errorf("the output of %s: %w", filepath.Base(command.Path), SizeError{limit})
	}
	return out.data.Bytes(), errOut.data, err
}

// head keeps the start of a program's output.
type head struct {
	limit      Size
	command    *exec.Cmd
	data       bytes.Buffer
	overflowed bool
}

func (h *head) Write(data []byte) (int, error) {
	kept, _ := h.data.Write(data[:min(len(data), int(h.limit)-h.data.Len())])
	if kept == len(data) {
		return kept, nil
	}
	h.overflowed = true
	_ = h.command.Process.Kill() // It may have ended already.
	return kept, SizeError{h.limit}
}

// tail keeps the end of a program's output.
type tail struct{ data []byte }

func (t *tail) Write(data []byte) (int, error) {
	t.data = append(t.data, data...)
	if excess := len(t.data) - int(stderrKept); excess > 0 {
		t.data = append(t.data[:0], t.data[excess:]...)
	}
	return len(data), nil
}
