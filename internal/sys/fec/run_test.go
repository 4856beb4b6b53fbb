package fec

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

const testToken = "00112233-4455-6677-8899-aabbccddeeff"

// jobFor puts a shell script in the program's place, and returns a job for a card that no other process has.
func jobFor(t *testing.T, script, token string) Job {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("LOG", filepath.Join(dir, "main.log"))
	job := Job{Card: "VRB1", PCI: fmt.Sprintf("%x:00:00.0", 0x10000+os.Getpid()), Text: "[MODE]", Token: token, Dir: dir}
	if err := errors.Join(os.WriteFile(filepath.Join(dir, Program), []byte("#!/bin/sh\n"+script), 0o700), job.Load()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if pid, _ := Find(job.PCI, 0); pid != 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return job
}

func TestARunIsJudgedByItsOutputToo(t *testing.T) {
	const (
		complete = "echo 'Mon Mar  3 10:00:00 2025:INFO:VRB1 PF [x] configuration complete!'\n"
		daemon   = "while sleep 1; do :; done &\n"
		lastLine = "echo 'ERR: Device configuration failed!'; exit 255"
	)
	for _, test := range []struct{ name, script, token, want string }{
		{"success", complete, "", ""},
		{"a wrapper that hides the output", "", "", ""},
		{"an unknown card", `echo "ERR: Device '$1' is not supported"`, "", `not programmed the card: "ERR: Device 'VRB1' is not supported"`},
		{"an unknown option", `echo "$0: invalid option -- 'v'"; echo Usage:`, "", "invalid option -- 'v'"},
		{"version 23.03 without its table", "echo 'ERR:  Error reading from ./vrb1/" + tableName + "'\n" + complete + daemon, testToken, "name it in pf_bb_fft_table"},
		{"a cause among summaries", "echo 'ERR:Error reading config file'; echo 'ERROR: Invalid value 99'\n" + lastLine, "", `: "ERROR: Invalid value 99"`},
		{"the token in the cause", `echo "ERR: cannot use $7"` + "\n" + lastLine, testToken, `"ERR: cannot use TOKEN"`},
		{"a daemon that ends", complete, testToken, "it has ended"},
		{"a card that is slow to fail", fmt.Sprintf("sleep %v\n%s", foregroundGrace.Seconds()+0.5, lastLine), testToken, "exit status 255"},
	} {
		t.Run(test.name, func(t *testing.T) {
			job := jobFor(t, test.script, test.token)
			err := job.Run(t.Context())
			if (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
			if pid, _ := Find(job.PCI, 0); pid != 0 {
				t.Errorf("process %d is left", pid)
			}
		})
	}
}

func TestTheCauseIsNotThatOfAnEarlierRun(t *testing.T) {
	job := jobFor(t, `echo "Mon Mar  3 10:00:00 2025:ERR:$CAUSE" >>"$LOG"; echo "ERR: Device configuration failed!"; echo "Log file = $LOG"; exit 255`, testToken)
	for _, cause := range []string{"Failed to set IOMMU", "device in bad state"} {
		t.Setenv("CAUSE", cause)
		if err := job.Run(t.Context()); !strings.HasSuffix(fmt.Sprint(err), `: "ERR:`+cause+`"`) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

// Once its log is full, the program writes over the start of it, and the size stays the same.
func TestTheCauseIsFoundInALogThatHasWrappedAround(t *testing.T) {
	job := jobFor(t, `echo "Tue Mar  4 10:00:00 2025:$LINE" 1<>"$LOG"; echo "ERR: Device configuration failed!"; echo "Log file = $LOG"; exit 255`, testToken)
	earlier := strings.Repeat("Mon Mar  3 10:00:00 2025:ERR:Failed to set IOMMU\n", 1000)
	if err := os.WriteFile(job.outputPath(), []byte("Log file = "+os.Getenv("LOG")), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ line, want string }{
		{"ERR:device in bad state", "ERR:device in bad state"},
		{"ERR:Failed to set IOMMU", "ERR:Failed to set IOMMU"},
		{"INFO:x", "ERR: Device configuration failed!"},
	} {
		t.Setenv("LINE", test.line)
		if err := os.WriteFile(os.Getenv("LOG"), []byte(earlier), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := job.Run(t.Context()); !strings.HasSuffix(fmt.Sprint(err), fmt.Sprintf(": %q", test.want)) {
			t.Errorf("after %q got %v, want %s", test.line, err, test.want)
		}
	}
}

// A process that ends loses its command line first, and closes its files later. With vfio-pci that takes a reset of
// the card, and no new daemon can open the PF meanwhile. Here the daemon lingers under another name, and holds a lock.
func TestStopWaitsUntilTheDaemonHasClosedItsFiles(t *testing.T) {
	job := jobFor(t, `exec 3>"$LOG"; flock 3
(trap 'exec sleep 0.3' TERM; echo configuration complete; while sleep 0.05 3>&-; do :; done) &`, testToken)
	if err := errors.Join(job.Run(t.Context()), Stop(t.Context(), job.PCI)); err != nil {
		t.Fatal(err)
	}
	card, err := os.Open(os.Getenv("LOG"))
	if err != nil {
		t.Fatal(err)
	}
	defer card.Close()
	if err := syscall.Flock(int(card.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		t.Errorf("the daemon still has its file open: %v", err)
	}
}

func TestAnUpgradeProgramsOnlyACardThatTheEarlierReleaseDidNot(t *testing.T) {
	job := jobFor(t, "", "")
	job.Config = filepath.Join(job.Dir, "queues.cfg")
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err := errors.Join(err, os.WriteFile(job.Config, []byte("[MODE]"), 0o600), job.Load()); err != nil {
		t.Fatal(err)
	}
	earlierJob := struct{ Card, Config, PCI, Token string }{job.Card, job.Config, job.PCI, ""}
	stored := Receipt{Digest: digest(fmt.Appendf(nil, "%q %q %q", earlierJob, boot, "[MODE]"))}
	for printed, want := range map[string]bool{"VRB1 configuration complete": true, "ERR: Device 'VRB1' is not supported": false} {
		if err := os.WriteFile(job.outputPath(), []byte(printed), 0o600); err != nil || job.IsDone(stored) != want {
			t.Errorf("after %q the job is done: %v; %v", printed, !want, err)
		}
	}
}

func TestTelemetryIsReadForEachVF(t *testing.T) {
	answer := output{
		"INFO:Device Status:: 2 VFs", "INFO:- VF 0 RTE_BBDEV_DEV_ACTIVE", "INFO:- VF 1 RTE_BBDEV_DEV_FATAL_ERR",
		"INFO:FFT counters: Code Blocks", "INFO:7 4294967295 9", "INFO:FFT counters: Data (Bytes)", "INFO:70 x",
		"INFO:FFT counters: Per Engine", "INFO:1 1", "INFO:MLD counters: Code Blocks",
	}
	want := map[int]*status.Telemetry{
		0: {State: "active", Counters: map[string]status.QueueCounters{"fft": {CodeBlocks: 7, Bytes: 70}}},
		1: {State: "fatal_err", Counters: map[string]status.QueueCounters{"fft": {CodeBlocks: 1<<32 - 1}}},
	}
	if got := answer.telemetry(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %+v", got[0], got[1])
	}
}

// The test's own process plays a daemon that has hung, and whose last answer is still in its file.
func TestADaemonIsAskedOnlyIfThatIsSafeAndNeverWaitedForLong(t *testing.T) {
	const pci = "0000:00:00.0"
	t.Chdir(t.TempDir())
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", Program+"."+pci+".sock")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	ask := func(vfs int, want string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 5*pollInterval)
		defer cancel()
		if answer, err := askIfSafe(ctx, os.Getpid(), pci, vfs); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %q, %v; want %s", answer, err, want)
		}
	}
	ask(1, "version 23.07")
	file, err := os.Create("pf_bb_cfg_" + pci + "_response.log")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	fmt.Fprintln(file, "INFO:-- End of Response --")
	ask(1, "answered no request")
	if err := os.WriteFile(answeredFile, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	ask(maxTelemetryVFs+1, "VFs could crash it")
	ask(1, "deadline exceeded")
}
