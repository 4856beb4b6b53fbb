package fec

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	answerTimeout = 2 * time.Second
	// A request is the daemon's struct cmdReq, which begins with the command as a short.
	requestSize, deviceDataCommand = 32, 9
	// mostVFsAsked keeps the daemon safe. It prints one counter of up to 64 VFs into 512 bytes, and checks
	// against 1,024. The counter of a VF in use takes up to 11 bytes, and any other 2.
	mostVFsAsked = 42
)

var (
	stateLine   = regexp.MustCompile(`^INFO:- VF (\d+) RTE_BBDEV_DEV_(\w+)$`)
	counterLine = regexp.MustCompile(`^INFO:(\w+) counters: (Code Blocks|Data \(Bytes\))$`)
)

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
	answer, err := askForDeviceData(ctx, pid, card.PCI, len(card.VFs))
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

func askForDeviceData(ctx context.Context, pid int, pci string, vfs int) (output, error) {
	socket, answerFile := socketOf(pid, pci), ""
	for name, path := range openFiles(pid) {
		if strings.Contains(name, "/pf_bb_cfg_"+pci+"_response.log") {
			answerFile = path
		}
	}
	switch {
	case socket == "" || answerFile == "":
		// Older ones add each answer to their main log, and so would push the errors out of it.
		return nil, errors.New("that takes version 23.07 or later")
	case vfs > mostVFsAsked:
		return nil, fmt.Errorf("asking about more than %d VFs could crash it", mostVFsAsked)
	}
	before, err := os.Stat(answerFile)
	if err != nil {
		return nil, err
	}
	if err := send(socket, deviceDataCommand); err != nil {
		return nil, err
	}
	for {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pollInterval):
		}
		// The last answer stays in the file until the daemon turns to this request.
		if now, err := os.Stat(answerFile); err != nil {
			return nil, err
		} else if now.ModTime().Equal(before.ModTime()) {
			continue
		}
		if answer := readOutput(answerFile, 0); answer.has("-- End of Response --") {
			return answer, nil
		}
	}
}

// send does not block: the daemon's backlog refuses a connection, or else has room for so few bytes.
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

// telemetry reads an answer, by VF index. Each heading of counters is followed by a line with a number for each VF.
func (o output) telemetry() map[int]*status.Telemetry {
	vfs := map[int]*status.Telemetry{}
	for i, line := range o {
		if parts := stateLine.FindStringSubmatch(line); parts != nil {
			if index, err := strconv.Atoi(parts[1]); err == nil {
				vfs[index] = &status.Telemetry{State: strings.ToLower(parts[2]), Counters: map[string]status.QueueCounters{}}
			}
		}
		heading := counterLine.FindStringSubmatch(line)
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
