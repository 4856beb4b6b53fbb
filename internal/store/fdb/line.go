package fdb

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

type operation string

const (
	add      operation = "add"
	remove   operation = "remove"
	complete operation = "complete"
)

// line is one line of a feed.
type line struct {
	number int
	op     operation
	Entry
	// err says why the line cannot be used.
	err error
}

// LineError says what is wrong with one line of a feed.
type LineError struct {
	Line int
	Err  error
}

func (e LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (l *line) parse(text []byte) (err error) {
	var fields struct{ Op, Peer, MAC, IP string }
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&fields); err != nil {
		return fmt.Errorf("it is not a JSON object with op, peer, mac and ip: %.120s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return errors.New("it has more than one JSON object")
	}
	if l.Peer, err = parseAddress("peer", fields.Peer); err != nil {
		return err
	}
	if l.IP, err = parseAddress("ip", fields.IP); err != nil {
		return err
	}
	if mac := strings.TrimSpace(fields.MAC); mac != "" && (l.MAC.UnmarshalText([]byte(mac)) != nil || l.MAC[0]&1 != 0 || l.MAC == config.MAC{}) {
		return fmt.Errorf("mac %.80q is not that of one interface, like 02:00:00:00:00:07", mac)
	}
	l.op = operation(strings.ToLower(strings.TrimSpace(fields.Op)))
	return l.check()
}

func parseAddress(key, text string) (address netip.Addr, err error) {
	if text = strings.TrimSpace(text); text == "" {
		return address, nil
	}
	if address, err = netip.ParseAddr(text); err != nil || address.Zone() != "" || !address.IsGlobalUnicast() && !address.IsLinkLocalUnicast() {
		return address, fmt.Errorf("%s %.80q is not the address of a host", key, text)
	}
	return address.Unmap(), nil
}

func (l *line) check() error {
	switch {
	case l.op != add && l.op != remove && l.op != complete:
		return fmt.Errorf("op %.80q is not add, remove or complete", l.op)
	case l.op == complete && l.Entry != Entry{}:
		return errors.New("complete takes no peer, mac or ip")
	case l.op == add && !l.Peer.IsValid(), l.op == remove && l.Entry == Entry{}:
		return fmt.Errorf("%s needs a peer", l.op)
	case l.Peer.Is6():
		return fmt.Errorf("peer %s is not IPv4", l.Peer)
	case l.IP.IsValid() && l.MAC == config.MAC{}:
		return errors.New("ip needs a mac")
	}
	return nil
}
