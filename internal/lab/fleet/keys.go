package fleet

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"time"
)

// The signatures here share no code with the node's, so that neither hides a fault of the other.

// keyPair is a certificate with its key. Making one fails only without a source of chance.
type keyPair struct {
	*x509.Certificate
	key crypto.Signer
}

type keyOptions struct {
	authority, rsa bool
	from           time.Time
}

// issue makes a certificate for a name, which without a parent signs itself.
func issue(name string, parent *keyPair, options keyOptions) keyPair {
	var key crypto.Signer
	if options.rsa {
		key, _ = rsa.GenerateKey(rand.Reader, 2048)
	} else {
		key, _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IsCA: options.authority, BasicConstraintsValid: true,
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	if !options.from.IsZero() {
		template.NotBefore = options.from
	}
	if parent == nil {
		parent = &keyPair{template, key}
	}
	der, _ := x509.CreateCertificate(rand.Reader, template, parent.Certificate, key.Public(), parent.key)
	certificate, _ := x509.ParseCertificate(der)
	return keyPair{certificate, key}
}

// text lacks the last newline, as Adam's does.
func (k keyPair) text() []byte {
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.Raw})
	return text[:len(text)-1]
}

func (k keyPair) keyText() []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(k.key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

func (k keyPair) sign(payload []byte) []byte {
	digest := sha256.Sum256(payload)
	if key, ok := k.key.(*ecdsa.PrivateKey); ok {
		r, s, _ := ecdsa.Sign(rand.Reader, key, digest[:])
		return append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)
	}
	signature, _ := k.key.Sign(rand.Reader, digest[:], crypto.SHA256)
	return signature
}

func verify(certificate *x509.Certificate, payload, signature []byte) bool {
	digest := sha256.Sum256(payload)
	if key, ok := certificate.PublicKey.(*ecdsa.PublicKey); ok {
		return len(signature) == 64 && ecdsa.Verify(key, digest[:], new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:]))
	}
	return certificate.CheckSignature(x509.SHA256WithRSA, payload, signature) == nil
}
