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
	"io/fs"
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
	stored, storedErr := readToken(path)
	spared, sparedErr := readToken(spare)
	token := cmp.Or(stored, spared)
	// A file that cannot be read may well have the token, so it is neither replaced nor taken to be empty.
	if err := errors.Join(storedErr, sparedErr); token == "" && err != nil {
		return "", fmt.Errorf("read the VF token: %w", err)
	}
	if token = cmp.Or(token, uuid.NewString()); stored != token && storedErr == nil {
		if err := persist.WriteFile(path, []byte(token+"\n")); err != nil && spared == "" {
			return "", err
		}
	}
	if spared != token && sparedErr == nil {
		_ = persist.WriteFile(spare, []byte(token+"\n")) // A full runtime directory must not keep a card from being programmed.
	}
	return token, nil
}

// readToken returns "" for a file that is missing or damaged.
func readToken(path string) (token string, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 256))
	if parsed, damage := uuid.Parse(strings.TrimSpace(string(data))); damage == nil {
		token = parsed.String()
	}
	return token, err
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
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", j, boot, content))), errors.Join(err, bootErr)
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
	if err == nil && j.Token != "" {
		if pid, unknown := Find(j.PCI, 0); pid == 0 && unknown == nil {
			err = errors.New("it has ended, and with vfio-pci it must stay")
		}
	}
	if err != nil {
		return fmt.Errorf("%w%s", err, j.lastWords(log.Name()))
	}
	return nil
}

func (j Job) lastWords(path string) string {
	text := strings.TrimSpace(string(readEnd(path)))
	if j.Token != "" {
		text = strings.ReplaceAll(text, j.Token, "TOKEN")
	}
	if text == "" {
		return ""
	}
	return fmt.Sprintf(": %.200q", text[strings.LastIndexByte(text, '\n')+1:])
}

// serves looks only at processes of our own user, as anyone can give one that name.
// readEnd returns the end of a log, or nothing if that cannot be read.
func readEnd(path string) []byte {
	const size = 64 << 10
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	_, _ = file.Seek(-size, io.SeekEnd) // A shorter one is read from its start.
	data, _ := io.ReadAll(io.LimitReader(file, size))
	return data
}

func serves(pid int, pci string) (bool, error) {
	dir := "/proc/" + strconv.Itoa(pid)
	var owner syscall.Stat_t
	var line []byte
	err := syscall.Stat(dir, &owner)
	if err == nil && int(owner.Uid) == os.Geteuid() {
		line, err = os.ReadFile(dir + "/cmdline")
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) || errors.Is(err, fs.ErrPermission) {
		return false, nil
	}
	args := strings.Split(string(bytes.TrimRight(line, "\x00")), "\x00")
	// A script comes after its interpreter.
	isProgram := slices.ContainsFunc(args[:min(len(args), 2)], func(arg string) bool { return filepath.Base(arg) == Program })
	return isProgram && slices.Contains(args, pci), err
}

// Find returns the process that serves a card, or zero. It looks at the last known one first.
// After an error it is not known that there is none.
func Find(pci string, last int) (int, error) {
	if last != 0 {
		if found, err := serves(last, pci); found || err != nil {
			return last, err
		}
	}
	entries, failure := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry.Name())
		if notProcess != nil {
			continue
		}
		found, err := serves(pid, pci)
		if found {
			return pid, nil
		}
		failure = cmp.Or(failure, err)
	}
	return 0, failure
}

// Stop ends the processes that serve a card.
func Stop(ctx context.Context, pci string) error {
	start := time.Now()
	for pid, told := 0, 0; ; {
		var err error
		if pid, err = Find(pci, pid); pid == 0 || err != nil {
			return err
		}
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
}
