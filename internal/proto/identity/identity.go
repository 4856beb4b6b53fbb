// Package identity keeps the key by which a controller knows the node, and reads the node's provisioning files.
package identity

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/persist"
)

// Signer is a key with its certificate.
type Signer struct {
	Key         crypto.Signer
	Certificate *x509.Certificate
}

// CertificatePEM returns the certificate without the key.
func (s Signer) CertificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate.Raw})
}

// Parse reads a certificate and its key from PEM. One text may hold both.
func Parse(certificate, key []byte) (Signer, error) {
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return Signer{}, err
	}
	switch key := pair.PrivateKey.(type) {
	case *rsa.PrivateKey:
		return Signer{key, pair.Leaf}, nil
	case *ecdsa.PrivateKey:
		if key.Curve != elliptic.P521() {
			return Signer{key, pair.Leaf}, nil
		}
	}
	return Signer{}, errors.New("the API takes only RSA keys, and ECDSA keys on P-256 or P-384")
}

// keyPaths returns the two files that each hold the device key, so that damage to one loses nothing.
func keyPaths(dirs store.Dirs) []string {
	path := filepath.Join(dirs.Persist, store.Zedagent, "device.pem")
	return []string{path, path + ".copy"}
}

// readKey returns a file's text if the file holds a key with its certificate. A non-nil err is an I/O error, and
// does not mean that the file is damaged.
func readKey(path string) (text []byte, damaged bool, err error) {
	text, err = readSmall(path)
	switch _, ofSystem := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, false, nil
	case ofSystem:
		return nil, false, err
	}
	if _, invalid := Parse(text, text); invalid != nil {
		return nil, true, nil //nolint:nilerr // That is the answer.
	}
	return text, false, nil
}

// Read returns the device's key and certificate as PEM, or nil if there is no undamaged copy. A file that cannot
// be read may hold a key, so Read fails unless the other file has a key.
func Read(dirs store.Dirs) (text []byte, err error) {
	// An earlier release renamed a good file as damaged when it could not read it.
	for _, suffix := range []string{"", persist.AsideSuffix} {
		for _, path := range keyPaths(dirs) {
			text, _, readErr := readKey(path + suffix)
			if text != nil {
				return text, nil
			}
			err = errors.Join(err, readErr)
		}
		if err != nil {
			break
		}
	}
	return nil, err
}

// Write makes text the device's key and certificate. It returns the files that it has set aside as damaged. It
// changes neither file if either cannot be read.
func Write(dirs store.Dirs, text []byte) (damage []error, err error) {
	var steps []func() error
	for _, path := range keyPaths(dirs) {
		present, damaged, err := readKey(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the device key: %w", err)
		}
		if damaged {
			damage = append(damage, fmt.Errorf("%s is damaged: it is not a key with its certificate", path))
			steps = append(steps, func() error { return persist.SetAside(path) })
		}
		if !bytes.Equal(present, text) {
			steps = append(steps, func() error { return persist.MkdirAll(filepath.Dir(path)) }, func() error { return persist.WriteFile(path, text) })
		}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return damage, fmt.Errorf("cannot store the device key: %w", err)
		}
	}
	return damage, nil
}

// Device returns the device's key, and generates one if there is none. It stores a new key before it returns it,
// because a controller would treat a second certificate as a different device.
func Device(dirs store.Dirs) (s Signer, damage []error, err error) {
	text, err := Read(dirs)
	stored := text != nil
	if !stored && err == nil {
		text, err = generate()
	}
	if err != nil {
		return s, nil, err
	}
	if damage, err = Write(dirs, text); err != nil && !stored {
		return s, damage, err
	}
	s, err = Parse(text, text)
	return s, damage, err
}

func generate() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// The dates are fixed, as a new node's clock may say anything.
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "holdfast " + rand.Text()}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...),
		errors.Join(certificateErr, err)
}

// readSmall reads a file, unless it is too large for a key or certificate or is not a regular file. Only errors
// from the operating system are an [fs.PathError].
func readSmall(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: it is not a regular file", path)
	} else if err == nil && info.Size() > 1<<20 {
		return nil, fmt.Errorf("%s: it is past the limit of 1 MiB", path)
	}
	return os.ReadFile(path)
}
