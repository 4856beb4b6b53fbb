package config

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"
)

// The parsers of what the node itself connects to. Their errors never repeat a URL, which may
// hold a password.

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
	if hostErr != nil {
		return "", hostErr
	}
	return net.JoinHostPort(host, fmt.Sprint(number)), portErr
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

func parseURL(text string) (string, error) {
	return text, checkURL(text, "http", "https")
}

// parseProxy lets the scheme be left out, as the variable http_proxy does.
func parseProxy(text string) (string, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	return text, checkURL(text, "http", "https", "socks5")
}

// parseException takes an entry as the variable no_proxy has them.
func parseException(text string) (string, error) {
	_, remoteErr := parseRemote(text)
	bare := strings.TrimPrefix(strings.TrimPrefix(text, "*"), ".")
	_, endpointErr := parseEndpoint(bare)
	if _, err := parseDomain(bare); err != nil && remoteErr != nil && endpointErr != nil && text != "*" {
		return "", fmt.Errorf("%.80q is not a domain, an address or a subnet", text)
	}
	return strings.ToLower(text), nil
}

func parseRoots(text string) (string, error) {
	if path.IsAbs(text) && !strings.Contains(text, "\n") || x509.NewCertPool().AppendCertsFromPEM([]byte(text)) {
		return text, nil
	}
	return "", errors.New("it is neither PEM certificates nor the absolute path of a file on the node")
}
