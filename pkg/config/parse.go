package config

import (
	"cmp"
	"crypto/x509"
	"encoding"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
)

// The parsers that both config formats use for single values.

func parseText(text string) (string, error) { return text, nil }

func parseAs[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](text string) (value T, err error) {
	err = P(&value).UnmarshalText([]byte(text))
	return value, err
}

func parseMAC(text string) (MAC, error) {
	mac, err := parseAs[MAC](text)
	if err == nil && mac == (MAC{}) {
		err = fmt.Errorf("%s is no interface's address", mac)
	}
	return mac, err
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.80q is not true or false", text)
}

// trimPointZero removes the ".0" that is added by tools which keep all numbers as floating point.
func trimPointZero(text string) string { return strings.TrimSuffix(text, ".0") }

// parseBetween returns a parser of the whole numbers from least to most. what names such a number in the error.
func parseBetween[T uint8 | uint16 | uint32](least, most T, what string) func(string) (T, error) {
	return func(text string) (T, error) {
		number, err := strconv.ParseUint(trimPointZero(text), 10, 64)
		if err != nil || number < uint64(least) || number > uint64(most) {
			return 0, fmt.Errorf("%.80q is not a %s from %d to %d", text, what, least, most)
		}
		return T(number), nil
	}
}

func parseNumber[T uint8 | uint16 | uint32](least T) func(string) (T, error) {
	return parseBetween(least, ^T(0), "whole number")
}

func parseVLAN(least uint16) func(string) (uint16, error) { return parseBetween(least, 4094, "VLAN") }

var parseMTU, parseVNI = parseNumber[uint16](minMTU), parseBetween[uint32](1, maxVNI, "VNI")

const maxDuration = 24 * time.Hour

func parseDuration(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if err != nil || d < least || d > maxDuration {
			return 0, fmt.Errorf("%.80q is not a time from %v to 24h, with a unit like 100ms or 30s", text, least)
		}
		return d, nil
	}
}

var pciAddress = lazyregexp.New(`^([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)

// parsePCI parses a PCI address. The PCI domain may be left out, as in the output of lspci, and is then 0000.
func parsePCI(text string) (string, error) {
	switch parts := pciAddress().FindStringSubmatch(strings.ToLower(text)); {
	case parts == nil:
		return "", fmt.Errorf("%.80q is not a PCI address like 0000:3b:00.0", text)
	case parts[1] == "":
		return "0000:" + parts[0], nil
	default:
		return parts[0], nil
	}
}

func parseWord[T ~string](words ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if word := T(strings.ToLower(text)); slices.Contains(words, word) {
			return word, nil
		}
		names := make([]string, len(words))
		for i, word := range words {
			names[i] = string(word)
		}
		return "", fmt.Errorf("%.80q is not %s", text, strings.Join(names, " or "))
	}
}

func parseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%.80q is not an IP address", text)
	}
	return address.Unmap(), nil
}

// parsePrefix parses an address with a prefix length. It keeps the host bits, which a port's address needs.
func parsePrefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%.80q is not an address with a prefix length, like 10.1.0.0/24", text)
	}
	return prefix, nil
}

// parseRemote takes a subnet or a single address.
func parseRemote(text string) (netip.Prefix, error) {
	if strings.Contains(text, "/") {
		return parsePrefix(text)
	}
	address, err := parseAddress(text)
	return netip.PrefixFrom(address, address.BitLen()), err
}

// parseDomain returns a DNS name in its canonical form: in lower case, without the final dot.
func parseDomain(text string) (string, error) {
	domain := strings.TrimSuffix(strings.ToLower(text), ".")
	return domain, checkDomain(domain)
}

func checkDomain(domain string) error {
	for label := range strings.SplitSeq(domain, ".") {
		if label == "" || len(label) > 63 || len(domain) > 253 ||
			strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return fmt.Errorf("%.80q is not a DNS name like example.com", domain)
		}
	}
	return nil
}

// suggest returns "; did you mean …?" if one of known is near to word, and else "".
func suggest(word string, known []string) string {
	if len(word) > maxNameSize {
		return ""
	}
	best, bestDistance := "", len(word)/3+2
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// optional makes a parser return a pointer, for a field in which zero and absent differ.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

// The parsers below are for the servers to which the node itself connects. Their errors never quote a URL,
// which may hold a password.

func parseServer(text string) (string, error) {
	if address, err := parseAddress(text); err == nil {
		return address.String(), nil
	}
	return parseDomain(text)
}

// parseEndpoint takes a host with a port.
func parseEndpoint(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return "", fmt.Errorf("%.80q is not a host with a port, like 192.0.2.1:443", text)
	}
	host, hostErr := parseServer(host)
	number, portErr := parseNumber[uint16](1)(port)
	return net.JoinHostPort(host, fmt.Sprint(number)), cmp.Or(hostErr, portErr)
}

func checkURL(text string, schemes ...string) error {
	u, err := url.Parse(text)
	if err != nil || !slices.Contains(schemes, u.Scheme) || u.Hostname() == "" {
		return errors.New("it is not a URL like http://192.0.2.1:8080 or https://example.com")
	}
	if _, err = parseServer(u.Hostname()); err == nil && u.Port() != "" {
		_, err = parseNumber[uint16](1)(u.Port())
	}
	return err
}

func parseURL(text string) (string, error) { return text, checkURL(text, "http", "https") }

// parseProxy parses a proxy's URL. As in the environment variable http_proxy, the scheme may be left out, and is then http.
func parseProxy(text string) (string, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	return text, checkURL(text, "http", "https", "socks5")
}

// parseNoProxyEntry accepts what an entry of the variable no_proxy may be.
func parseNoProxyEntry(text string) (string, error) {
	_, remoteErr := parseRemote(text)
	bare := strings.TrimPrefix(strings.TrimPrefix(text, "*"), ".")
	_, endpointErr := parseEndpoint(bare)
	if _, err := parseDomain(bare); err != nil && remoteErr != nil && endpointErr != nil && text != "*" {
		return "", fmt.Errorf("%.80q is not a domain, an address or a subnet", text)
	}
	return strings.ToLower(text), nil
}

func parseCA(text string) (string, error) {
	if path.IsAbs(text) && !strings.Contains(text, "\n") || x509.NewCertPool().AppendCertsFromPEM([]byte(text)) {
		return text, nil
	}
	return "", errors.New("it is neither PEM certificates nor the absolute path of a file on the node")
}
