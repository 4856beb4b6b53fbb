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

// This code for signatures is separate from the node's, so that a bug cannot be on both sides and go unseen.

// KeyPair is a certificate with its key.
type KeyPair struct {
	*x509.Certificate
	Key crypto.Signer
}

// KeyOptions are the options of [Issue]. The zero value gives an ECDSA key whose certificate is not a CA and is valid now.
type KeyOptions struct {
	CA, RSA   bool
	NotBefore time.Time
}

// Issue makes a certificate for a name, self-signed if there is no parent. It could fail only without a source of randomness.
func Issue(name string, parent *KeyPair, options KeyOptions) KeyPair {
	var key crypto.Signer
	if options.RSA {
		key, _ = rsa.GenerateKey(rand.Reader, 2048)
	} else {
		key, _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IsCA: options.CA, BasicConstraintsValid: true,
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	if !options.NotBefore.IsZero() {
		template.NotBefore = options.NotBefore
	}
	if parent == nil {
		parent = &KeyPair{template, key}
	}
	der, _ := x509.CreateCertificate(rand.Reader, template, parent.Certificate, key.Public(), parent.Key)
	certificate, _ := x509.ParseCertificate(der)
	return KeyPair{certificate, key}
}

// certificatePEM returns the certificate as PEM without the final newline, as Adam sends it.
func (k KeyPair) certificatePEM() []byte {
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.Raw})
	return text[:len(text)-1]
}

func (k KeyPair) keyPEM() []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(k.Key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

func (k KeyPair) sign(payload []byte) []byte {
	digest := sha256.Sum256(payload)
	if key, ok := k.Key.(*ecdsa.PrivateKey); ok {
		r, s, _ := ecdsa.Sign(rand.Reader, key, digest[:])
		return append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)
	}
	signature, _ := k.Key.Sign(rand.Reader, digest[:], crypto.SHA256)
	return signature
}

func verify(certificate *x509.Certificate, payload, signature []byte) bool {
	digest := sha256.Sum256(payload)
	if key, ok := certificate.PublicKey.(*ecdsa.PublicKey); ok {
		return len(signature) == 64 && ecdsa.Verify(key, digest[:], new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:]))
	}
	return certificate.CheckSignature(x509.SHA256WithRSA, payload, signature) == nil
}
