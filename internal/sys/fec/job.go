package fec

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// tableName is the file name of the FFT window coefficients, which Intel ships in the directories vrb1 and vrb2.
const tableName = "srs_fft_windows_coefficient.bin"

// Job is one run of the program.
type Job struct {
	// Card is the program's name for the model.
	Card, PCI string
	// Config is the path of the queue config file. If Config is empty, Text holds the queue config itself.
	Config, Text string
	// Table is the path of the FFT table. If Table is empty, Load searches for the file.
	Table string
	// Token is the VF token of a PF on vfio-pci. The program then runs as a daemon, which must outlive devicemgr.
	Token string
	// Dir is the absolute path of the directory that holds the program's output file and its working directory.
	Dir string

	// The rest is set by Load.
	digest    string
	table     []byte
	tablePath string
}

// Receipt identifies what a card was programmed with, without revealing the token.
type Receipt struct {
	// Digest is a hash of the arguments, the queue config and the boot ID.
	Digest string
	// Table is a hash of the FFT table. It is empty in a receipt that an earlier release has stored.
	Table string
}

// Load reads the job's files.
func (j *Job) Load() error {
	content, err := []byte(j.Text+"\n"), error(nil)
	if j.Config != "" {
		content, err = bounded.ReadFile(j.Config, bounded.MiB)
	}
	if err != nil {
		return err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	// Earlier releases hash the same text. Any change to it would make an upgrade program each card again.
	j.digest = digest(fmt.Appendf(nil, "{%q %q %q %q} %q %q%s", j.Card, j.configPath(), j.PCI, j.Token, boot, content, j.Table))
	return j.loadTable()
}

func digest(data []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(data)) }

// loadTable reads the FFT table. Finding none is not an error, as only FFT queues need one, and only since version 23.03.
func (j *Job) loadTable() (err error) {
	switch hasFFT := strings.HasPrefix(j.Card, "VRB"); {
	case !hasFFT && j.Table != "":
		return errors.New("only VRB1 and VRB2 take an FFT table; remove pf_bb_fft_table")
	case !hasFFT:
		return nil
	case j.Table != "":
		j.tablePath = j.Table
		if j.table, err = bounded.ReadFile(j.Table, bounded.MiB); err != nil {
			return fmt.Errorf("pf_bb_fft_table: %w", err)
		}
		return nil
	}
	for _, path := range j.tableSearchPaths() {
		if j.table, err = bounded.ReadFile(path, bounded.MiB); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			j.tablePath = path
			return err
		}
	}
	return nil
}

// tableSearchPaths lists where to look: beside the config file, beside the program, and beside what either is a link to.
func (j Job) tableSearchPaths() (paths []string) {
	program, _ := exec.LookPath(Program)
	for _, file := range []string{j.Config, program} {
		target, _ := filepath.EvalSymlinks(file)
		for _, path := range []string{file, target} {
			if filepath.IsAbs(path) {
				paths = append(paths, j.tableUnder(filepath.Dir(path)), filepath.Join(filepath.Dir(path), tableName))
			}
		}
	}
	// Earlier releases ran the program in the root directory.
	return append(paths, j.tableUnder("/"))
}

// tableUnder returns where the program reads its table if dir is its working directory.
func (j Job) tableUnder(dir string) string {
	return filepath.Join(dir, strings.ToLower(j.Card), tableName)
}

// prepareWorkDir makes the working directory. The table is copied there, and not named with -f: version 23.03
// lacks that option, and later ones hand its value to a shell.
func (j Job) prepareWorkDir() error {
	if err := errors.Join(j.Clean(), os.MkdirAll(j.workDir(), 0o700)); err != nil {
		return err
	}
	if j.Config == "" {
		if err := os.WriteFile(j.configPath(), []byte(j.Text+"\n"), 0o600); err != nil {
			return err
		}
	}
	if j.tablePath == "" {
		return nil
	}
	staged := j.tableUnder(j.workDir())
	return errors.Join(os.Mkdir(filepath.Dir(staged), 0o700), os.WriteFile(staged, j.table, 0o600))
}

// Clean removes the working directory, which a daemon needs for as long as it runs.
func (j Job) Clean() error { return os.RemoveAll(j.workDir()) }

// Receipt returns what to store once the job has run.
func (j Job) Receipt() Receipt { return Receipt{j.digest, digest(j.table)} }

// IsDone reports whether the stored receipt shows that the card is already programmed as this job would program it.
func (j Job) IsDone(stored Receipt) bool {
	switch {
	case stored.Digest != j.digest:
		return false
	case stored.Table == "":
		// An earlier release went by the exit status alone. A daemon that still runs is proof enough.
		return j.Token != "" || readOutput(j.outputPath(), 0).confirmsSuccess()
	}
	// A table that can no longer be found is no reason to reprogram a card that has it.
	return j.tablePath == "" || stored == j.Receipt()
}
