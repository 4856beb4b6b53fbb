package fec

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	answerTimeout = 2 * time.Second
	// firstAnswerTimeout is longer, since a node is busy at boot, and a daemon that misses it is never asked again.
	firstAnswerTimeout = 8 * time.Second
	// answeredFile is created in a daemon's working directory once the daemon has answered a request without crashing.
	answeredFile = "answered"
	// A request is the daemon's struct cmdReq, which begins with the command as a short.
	requestSize, deviceDataCommand = 32, 9
	// maxTelemetryVFs avoids a buffer overflow in the daemon, which prints one counter for each of up to 64 VFs into 512 bytes, but checks
	// the length against 1,024. The counter of a VF in use takes up to 11 bytes, and that of any other VF takes 2.
	maxTelemetryVFs = 42
)

var (
	stateLine   = lazyregexp.New(`^INFO:- VF (\d+) RTE_BBDEV_DEV_(\w+)$`)
	counterLine = lazyregexp.New(`^INFO:(\w+) counters: (Code Blocks|Data \(Bytes\))$`)
)

// tryTelemetry sends a new daemon one request for counters, while no app depends on it yet. A daemon that was compiled with -O2 and
// _FORTIFY_SOURCE=3 aborts at any such request, which resets the card. A daemon that does not answer is terminated.
func (j Job) tryTelemetry(ctx context.Context) (ended bool, err error) {
	pid, _ := Find(j.PCI, 0)
	limited, cancel := context.WithTimeout(ctx, firstAnswerTimeout)
	defer cancel()
	daemon, known := channelOf(pid, j.PCI)
	// The daemon opens its answer file before it programs the card, but opens its socket only after it has gone to the background.
	for ; !known && daemon.answerFile != "" && limited.Err() == nil; daemon, known = channelOf(pid, j.PCI) {
		time.Sleep(pollInterval)
	}
	if !known {
		return false, nil
	}
	if _, err := daemon.askForDeviceData(limited); ctx.Err() != nil {
		return false, nil // devicemgr is stopping, and the daemon must outlive it.
	} else if err != nil {
		return true, terminate(ctx, pid)
	}
	_ = os.WriteFile(filepath.Join(j.workDir(), answeredFile), nil, 0o600) // Without it, only the counters are missing.
	return false, nil
}

// AddTelemetry asks the daemon of a card, if it has one, for the state and the counters of each VF.
//
// The daemon answers by rewriting a file under /var/log, which may be on flash. So call this when a
// person asks, and never in a loop.
func AddTelemetry(ctx context.Context, card *status.Inventory) error {
	pid, err := Find(card.PCI, 0)
	if pid == 0 || len(card.VFs) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, fmt.Errorf("it has not answered within %v", answerTimeout))
	defer cancel()
	answer, err := askIfSafe(ctx, pid, card.PCI, len(card.VFs))
	if err != nil {
		return fmt.Errorf("%s gives no counters: %w", Program, err)
	}
	for index, telemetry := range answer.telemetry() {
		if index < len(card.VFs) {
			card.VFs[index].Telemetry = telemetry
		}
	}
	return nil
}

func askIfSafe(ctx context.Context, pid int, pci string, vfs int) (output, error) {
	daemon, known := channelOf(pid, pci)
	switch _, unanswered := os.Stat(procPath(pid, "cwd", answeredFile)); {
	case !known:
		return nil, errors.New("that takes version 23.07 or later")
	case unanswered != nil:
		return nil, errors.New("it answered no request when it started, and asking now could crash it; an earlier release has started it, or it is built with _FORTIFY_SOURCE=3")
	case vfs > maxTelemetryVFs:
		return nil, fmt.Errorf("asking about more than %d VFs could crash it", maxTelemetryVFs)
	}
	return daemon.askForDeviceData(ctx)
}

// channel is where a daemon takes requests, and where it writes its answers.
type channel struct{ socket, answerFile string }

// channelOf returns a daemon's channel. known is false before version 23.07: those versions append each answer
// to their main log, so requests would push the error messages out of that log.
func channelOf(pid int, pci string) (c channel, known bool) {
	c.socket = socketOf(pid, pci)
	for name, path := range openFiles(pid) {
		if strings.Contains(name, "/pf_bb_cfg_"+pci+"_response.log") {
			c.answerFile = path
		}
	}
	return c, c.socket != "" && c.answerFile != ""
}

func (c channel) askForDeviceData(ctx context.Context) (output, error) {
	before, err := os.Stat(c.answerFile)
	if err != nil {
		return nil, err
	}
	if err := send(c.socket, deviceDataCommand); err != nil {
		return nil, err
	}
	for {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pollInterval):
		}
		// The last answer stays in the file until the daemon turns to this request.
		if now, err := os.Stat(c.answerFile); err != nil {
			return nil, err
		} else if now.ModTime().Equal(before.ModTime()) && now.Size() == before.Size() {
			continue
		}
		if answer := readOutput(c.answerFile, 0); answer.has("-- End of Response --") {
			return answer, nil
		}
	}
}

// send sends a command to the daemon. It never blocks: a full backlog refuses the connection, and
// otherwise the request fits in the socket's buffer.
func send(socket string, command uint16) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	request := make([]byte, requestSize)
	binary.NativeEndian.PutUint16(request, command)
	_, err = conn.Write(request)
	return errors.Join(err, conn.Close())
}

// telemetry parses an answer, by VF index. Each heading of counters is followed by a line with a number for each VF.
func (o output) telemetry() map[int]*status.Telemetry {
	vfs := map[int]*status.Telemetry{}
	for i, line := range o {
		if parts := stateLine().FindStringSubmatch(line); parts != nil {
			if index, err := strconv.Atoi(parts[1]); err == nil {
				vfs[index] = &status.Telemetry{State: strings.ToLower(parts[2]), Counters: map[string]status.QueueCounters{}}
			}
		}
		heading := counterLine().FindStringSubmatch(line)
		if heading == nil || i+1 == len(o) {
			continue
		}
		operation := strings.ToLower(heading[1])
		for index, text := range strings.Fields(strings.TrimPrefix(o[i+1], "INFO:")) {
			number, err := strconv.ParseUint(text, 10, 32)
			if err != nil || vfs[index] == nil {
				break
			}
			counters := vfs[index].Counters[operation]
			if heading[2] == "Code Blocks" {
				counters.CodeBlocks = uint32(number)
			} else {
				counters.Bytes = uint32(number)
			}
			vfs[index].Counters[operation] = counters
		}
	}
	return vfs
}
