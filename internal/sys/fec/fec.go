// Package fec runs Intel's pf_bb_config, which programs an accelerator's queues, and asks it about the VFs.
//
// A run counts only if the program's output agrees with its exit status. No error has the VF token in it.
package fec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Program is the name that is looked up in PATH.
const Program = "pf_bb_config"

const (
	// runTimeout is far above the five seconds that an ACC100 may take.
	runTimeout = time.Minute
	// foregroundGrace is how long a program that has reported success may take to go to the background.
	// After that it is taken to stay in the foreground.
	foregroundGrace = 3 * time.Second
	// socketTimeout is how long a new daemon is watched if it opens no command socket.
	socketTimeout = time.Second
	pollInterval  = 20 * time.Millisecond
)

// formerNames has the names that versions before 23.03 use for a card.
var formerNames = map[string]string{"VRB1": "ACC200"}

// Run returns once the card is programmed. The job must have been loaded.
func (j Job) Run(ctx context.Context) error {
	if err := j.prepareWorkDir(); err != nil {
		return err
	}
	if err := j.program(ctx); err != nil || j.Token == "" {
		return err
	}
	if ended, err := j.tryTelemetry(ctx); !ended || err != nil {
		return err
	}
	return j.program(ctx)
}

func (j Job) program(ctx context.Context) error {
	printed, err := j.runAs(ctx, j.Card)
	if former := formerNames[j.Card]; err != nil && former != "" && printed.lacksCard() {
		if again, failure := j.runAs(ctx, former); !again.lacksCard() {
			printed, err = again, failure
		}
	}
	if err == nil {
		return nil
	}
	// A daemon may have started in spite of the failure, and nothing else would stop it.
	return errors.Join(fmt.Errorf("%w%s%s", err, printed.cause(j.Token), j.hint(printed)), Stop(ctx, j.PCI))
}

func (j Job) hint(printed output) string {
	switch {
	case printed.lacksCard():
		return "; install a newer " + Program
	case printed.lacksTable() && j.tablePath == "":
		return fmt.Sprintf("; there is no %s beside the config file or the program, so name it in pf_bb_fft_table", tableName)
	case printed.lacksTable():
		return "; that is a copy of " + j.tablePath
	}
	return ""
}

func (j Job) runAs(ctx context.Context, card string) (output, error) {
	readOutputSoFar := j.followOutput()
	file, err := os.OpenFile(j.outputPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	command := exec.Command(Program, card, "-c", j.configPath(), "-p", j.PCI)
	if j.Token != "" {
		command.Args = append(command.Args, "-v", j.Token)
	}
	command.Stdout, command.Stderr, command.Dir, command.SysProcAttr = file, file, j.workDir(), &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return nil, err
	}
	err = j.await(ctx, command, readOutputSoFar)
	if err == nil && !readOutputSoFar().confirmsSuccess() {
		err = errors.New("it has not programmed the card")
	}
	if err == nil && j.Token != "" {
		err = awaitDaemon(j.PCI)
	}
	return readOutputSoFar(), err
}

// await returns when the program has ended, or has programmed the card and stays in the foreground.
func (j Job) await(ctx context.Context, command *exec.Cmd, readOutputSoFar func() output) error {
	ctx, cancel := context.WithTimeoutCause(ctx, runTimeout, fmt.Errorf("it has not finished within %v", runTimeout))
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	var stays <-chan time.Time
	for {
		select {
		case err := <-ended:
			return err
		case <-stays:
			return nil
		case <-ctx.Done():
			// Kill the whole process group, as the program may be a wrapper script with children.
			_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
			return context.Cause(ctx)
		case <-time.After(5 * pollInterval):
			if stays == nil && j.Token != "" && readOutputSoFar().completed() {
				stays = time.After(foregroundGrace)
			}
		}
	}
}

// awaitDaemon waits for the daemon's command socket, as the daemon exits at once if it cannot create the socket.
func awaitDaemon(pci string) error {
	for pid, deadline := 0, time.Now().Add(socketTimeout); ; time.Sleep(pollInterval) {
		var unknown error
		if pid, unknown = Find(pci, pid); pid == 0 && unknown == nil {
			return errors.New("it has ended, and with vfio-pci it must stay")
		}
		if time.Now().After(deadline) || pid != 0 && socketOf(pid, pci) != "" {
			return nil
		}
	}
}

func (j Job) outputPath() string { return filepath.Join(j.Dir, j.PCI+".log") }
func (j Job) workDir() string    { return filepath.Join(j.Dir, j.PCI) }

func (j Job) configPath() string { return cmp.Or(j.Config, filepath.Join(j.workDir(), "queues.cfg")) }
