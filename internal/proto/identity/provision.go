package identity

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/plaintext"
)

// Files has the settings that point a node at its controller. All but URL and Serial are paths, and only TLSCA may be empty.
type Files struct{ URL, RootCert, OnboardCert, OnboardKey, Serial, TLSCA string }

// Provision has the settings of [Files], with the files loaded.
type Provision struct {
	// URL has no slash at its end.
	URL, Serial string
	// Roots verifies signatures. TLSCA is the absolute path of a file with roots for TLS, beside the system's.
	Roots      *x509.CertPool
	TLSCA      string
	Onboarding Signer
}

// Load reads and validates all files. Its error names the flag and the file.
func (f Files) Load() (p Provision, err error) {
	for _, flag := range [][2]string{{"controller", f.URL}, {"root-cert", f.RootCert}, {"onboard-cert", f.OnboardCert}, {"onboard-key", f.OnboardKey}, {"serial", f.Serial}} {
		if strings.TrimSpace(flag[1]) == "" {
			return p, fmt.Errorf("a controller needs --%s too", flag[0])
		}
	}
	if p.URL, p.Serial = strings.TrimSpace(f.URL), strings.TrimSpace(f.Serial); !strings.Contains(p.URL, "://") {
		p.URL = "https://" + p.URL
	}
	u, err := url.Parse(p.URL)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery+u.Fragment != "" {
		return p, errors.New("--controller needs a URL like https://fleet.example:8443")
	}
	p.URL = strings.TrimSuffix(strings.TrimRight(u.String(), "/"), APIPath)
	_, roots, err := ReadCertificates(f.RootCert)
	if err != nil {
		return p, fmt.Errorf("--root-cert: %w", err)
	}
	p.Roots = x509.NewCertPool()
	for _, root := range roots {
		p.Roots.AddCert(root)
	}
	if f.TLSCA != "" {
		if _, _, err := ReadCertificates(f.TLSCA); err != nil {
			return p, fmt.Errorf("--tls-ca: %w", err)
		}
		p.TLSCA, _ = filepath.Abs(f.TLSCA)
	}
	certificate, _, err := ReadCertificates(f.OnboardCert)
	if err != nil {
		return p, fmt.Errorf("--onboard-cert: %w", err)
	}
	key, err := readPEM(f.OnboardKey)
	if err != nil {
		return p, fmt.Errorf("--onboard-key: %w", err)
	}
	if p.Onboarding, err = Parse(certificate, key); err != nil {
		return p, fmt.Errorf("--onboard-key: %s is not a key of the certificate in %s: %w", f.OnboardKey, f.OnboardCert, err)
	}
	return p, nil
}

// APIPath is where the device API is on a controller.
const APIPath = "/api/v2/edgedevice"

// readPEM reads a PEM file, and removes any indentation that it got from being pasted.
func readPEM(path string) (text []byte, err error) {
	data, err := readSmall(path)
	data, _ = plaintext.Decode(data)
	for line := range bytes.Lines(data) {
		text = append(append(text, bytes.TrimSpace(line)...), '\n')
	}
	return text, err
}

// ReadCertificates returns a file's text as clean PEM, and all certificates in it. There must be at least one.
func ReadCertificates(path string) (text []byte, certificates []*x509.Certificate, err error) {
	if text, err = readPEM(path); err != nil {
		return nil, nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: certificate %d: %w", path, len(certificates)+1, err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 || len(certificates) < bytes.Count(text, []byte("-----BEGIN CERTIFICATE")) {
		return nil, nil, fmt.Errorf("%s: certificate %d is missing or cut short; it must be PEM", path, len(certificates)+1)
	}
	return text, certificates, nil
}
