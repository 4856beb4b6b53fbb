package fleet

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// ReadDeviceLogs decodes a batch of device logs as Adam does: with encoding/json, and with lines of at most 64 KiB.
// With an error it returns the entries before the fault, which Adam keeps.
func ReadDeviceLogs(payload []byte) (*eveapi.LogBundle, []*eveapi.LogEntry, error) {
	unpacked, err := gzip.NewReader(bytes.NewReader(payload))
	if err != nil {
		return nil, nil, err
	}
	header := &eveapi.LogBundle{}
	if err := json.Unmarshal([]byte(unpacked.Comment), header); err != nil {
		return nil, nil, fmt.Errorf("the gzip comment: %w", err)
	}
	var entries []*eveapi.LogEntry
	lines := bufio.NewScanner(unpacked)
	for lines.Scan() {
		entry := &eveapi.LogEntry{}
		if err := json.Unmarshal(lines.Bytes(), entry); err != nil {
			return header, entries, fmt.Errorf("line %d: %w", len(entries)+1, err)
		}
		entries = append(entries, entry)
	}
	return header, entries, lines.Err()
}
