// Package fec runs Intel's pf_bb_config, which programs an accelerator's queues.
package fec

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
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

	"github.com/google/uuid"

	"github.com/holdfast-edge/holdfast/persist"
)

const (
	// Program is found in PATH.
	Program = "pf_bb_config"
	// foregroundPatience is after how long one that has not put itself in the background is taken to stay.
	foregroundPatience = 3 * time.Second
	stopPatience       = 10 * time.Second
	maxConfigSize      = 1 << 20
)

// Token returns the node's VF token, and makes one if there is none. A new one costs the running
// apps their VFs, so either file mends the other; spare need last only until a reboot.
func Token(path, spare string) (string, error) {
	stored, spared := readToken(path), readToken(spare)
	token := cmp.Or(stored, spared, uuid.NewString())
	if stored != token {
		if err := persist.WriteFile(path, []byte(token+"\n")); err != nil && spared == "" {
			return "", err
		}
	}
	if spared != token {
		return token, persist.WriteFile(spare, []byte(token+"\n"))
	}
	return token, nil
}

func readToken(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, 256))
	if token, err := uuid.Parse(strings.TrimSpace(string(data))); err == nil {
		return token.String()
	}
	return ""
}

// Job is one run of the program.
type Job struct {
	Card, Config, PCI string
	// Token is for a PF on vfio-pci. The program then stays, and must outlive us.
	Token string
}

// Digest changes with all that makes it necessary to run the job again: its arguments, the
// content of its file, and the boot.
func (j Job) Digest() (string, error) {
	info, err := os.Stat(j.Config)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > maxConfigSize) {
		err = fmt.Errorf("%s is not a config file", j.Config)
	}
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(j.Config)
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", j, boot, content))), err
}

// Run returns once the card is programmed. What the program prints goes to a file in logDir.
func (j Job) Run(ctx context.Context, logDir string) error {
	if err := os.MkdirAll(logDir, 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(logDir, j.PCI+".log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(Program, j.Card, "-c", j.Config, "-p", j.PCI)
	var stays <-chan time.Time
	if j.Token != "" {
		command.Args, stays = append(command.Args, "-v", j.Token), time.After(foregroundPatience)
	}
	command.Stdout, command.Stderr, command.Dir, command.SysProcAttr = log, log, "/", &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	select {
	case err = <-ended:
	case <-stays:
	case <-ctx.Done():
		err = errors.Join(ctx.Err(), command.Process.Kill())
	}
	if err == nil && j.Token != "" && Find(j.PCI, 0) == 0 {
		err = errors.New("it has ended, and with vfio-pci it must stay")
	}
	if err != nil {
		return fmt.Errorf("%w%s", err, j.lastWords(log.Name()))
	}
	return nil
}

func (j Job) lastWords(path string) string {
	data, _ := os.ReadFile(path)
	text := strings.TrimSpace(string(data))
	if j.Token != "" {
		text = strings.ReplaceAll(text, j.Token, "TOKEN")
	}
	if text == "" {
		return ""
	}
	return fmt.Sprintf(": %.200q", text[strings.LastIndexByte(text, '\n')+1:])
}

func serves(pid int, pci string) bool {
	line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	args := strings.Split(string(bytes.TrimRight(line, "\x00")), "\x00")
	// A script comes after its interpreter.
	isProgram := slices.ContainsFunc(args[:min(len(args), 2)], func(arg string) bool { return filepath.Base(arg) == Program })
	return isProgram && slices.Contains(args, pci)
}

// Find returns the process that serves a card, or zero. It looks at the last known one first.
func Find(pci string, last int) int {
	if last != 0 && serves(last, pci) {
		return last
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && serves(pid, pci) {
			return pid
		}
	}
	return 0
}

// Stop ends the processes that serve a card.
func Stop(ctx context.Context, pci string) error {
	start := time.Now()
	for pid, told := Find(pci, 0), 0; pid != 0; pid = Find(pci, pid) {
		if time.Since(start) > stopPatience {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		} else if pid != told {
			told, _ = pid, syscall.Kill(pid, syscall.SIGTERM)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}
