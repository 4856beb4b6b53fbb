package controller

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
)

// maxCertificates bounds the work that a reply can cause before it is trusted.
const maxCertificates = 32

var (
	errUnknownSigner = errors.New("the reply is signed by a certificate that the controller does not list")
	errSignature     = errors.New("the reply's signature is wrong")
)

// seal signs a message. With ECDSA the signature is r and s, each as long as the curve.
func seal(message proto.Message, signer identity.Signer) (*eveapi.AuthContainer, error) {
	payload, err := proto.Marshal(message)
	if err != nil {
		return nil, err
	}
	return sealBytes(payload, signer)
}

func sealBytes(payload []byte, signer identity.Signer) (envelope *eveapi.AuthContainer, err error) {
	digest, sender := sha256.Sum256(payload), sha256.Sum256(signer.Certificate.Raw)
	envelope = &eveapi.AuthContainer{
		ProtectedPayload: &eveapi.AuthBody{Payload: payload}, Algo: eveapi.HashAlgorithm_HASH_ALGORITHM_SHA256_32BYTES, SenderCertHash: sender[:],
	}
	key, isECDSA := signer.Key.(*ecdsa.PrivateKey)
	if !isECDSA {
		envelope.SignatureHash, err = signer.Key.Sign(rand.Reader, digest[:], crypto.SHA256)
		return envelope, err
	}
	r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
	if err != nil {
		return nil, err
	}
	size := curveBytes(&key.PublicKey)
	envelope.SignatureHash = append(r.FillBytes(make([]byte, size)), s.FillBytes(make([]byte, size))...)
	return envelope, nil
}

func curveBytes(key *ecdsa.PublicKey) int { return (key.Params().BitSize + 7) / 8 }

func signedBy(certificate *x509.Certificate, payload, signature []byte) bool {
	digest := sha256.Sum256(payload)
	switch key := certificate.PublicKey.(type) {
	case *rsa.PublicKey:
		return rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], signature) == nil
	case *ecdsa.PublicKey:
		size := curveBytes(key)
		return len(signature) == 2*size && ecdsa.Verify(key, digest[:], new(big.Int).SetBytes(signature[:size]), new(big.Int).SetBytes(signature[size:]))
	}
	return false
}

// signers has the controller's signing certificates that chain to a trusted root, by the hash of their PEM text as received.
type signers map[[sha256.Size]byte]*x509.Certificate

// readSigners reads the reply to /certs. That reply must be signed by one of the certificates that it lists.
func readSigners(body []byte, roots *x509.CertPool) (signers, error) {
	var envelope eveapi.AuthContainer
	var list eveapi.ZControllerCert
	err := proto.Unmarshal(body, &envelope)
	// The reply is not trusted yet, and two bytes can encode a whole entry, so check its decoded size before decoding it.
	payload := envelope.GetProtectedPayload().GetPayload()
	if err := bounded.CheckProtobuf(payload, list.ProtoReflect().Descriptor()); err != nil {
		return nil, fmt.Errorf("the reply with the certificates: %w", err)
	}
	if err != nil || proto.Unmarshal(payload, &list) != nil {
		return nil, errors.New("the reply is not a list of certificates")
	}
	if len(list.GetCerts()) > maxCertificates {
		return nil, fmt.Errorf("the reply is past the limit of %d certificates", maxCertificates)
	}
	found, intermediates := signers{}, []*x509.Certificate{}
	for _, entry := range list.GetCerts() {
		block, _ := pem.Decode(entry.GetCert())
		if block == nil {
			continue
		}
		switch certificate, err := x509.ParseCertificate(block.Bytes); {
		case err != nil:
		case entry.GetType() == eveapi.ZCertType_CERT_TYPE_CONTROLLER_SIGNING:
			found[sha256.Sum256(entry.GetCert())] = certificate
		case entry.GetType() == eveapi.ZCertType_CERT_TYPE_CONTROLLER_INTERMEDIATE:
			intermediates = append(intermediates, certificate)
		}
	}
	refusal := errors.New("the controller lists no signing certificate")
	for hash, leaf := range found {
		if err := identity.Verify(leaf, intermediates, x509.VerifyOptions{Roots: roots}); err != nil {
			refusal = fmt.Errorf("the controller's signing certificate is not trusted by --root-cert: %w", err)
			if _, onlyDates := errors.AsType[identity.DateError](err); onlyDates {
				refusal = fmt.Errorf("the controller's signing certificate: %w", err)
			}
			delete(found, hash)
		}
	}
	if len(found) == 0 {
		return nil, refusal
	}
	return found, found.open(body, &list)
}

// open decodes a reply only if its signature is good.
func (s signers) open(body []byte, into proto.Message) error {
	var envelope eveapi.AuthContainer
	if err := proto.Unmarshal(body, &envelope); err != nil || envelope.GetProtectedPayload() == nil && len(envelope.GetSignatureHash()) == 0 {
		return errors.New("the reply is empty, cut off, or not a signed message")
	}
	length := map[eveapi.HashAlgorithm]int{
		eveapi.HashAlgorithm_HASH_ALGORITHM_SHA256_16BYTES: 16, eveapi.HashAlgorithm_HASH_ALGORITHM_SHA256_32BYTES: 32,
	}[envelope.GetAlgo()]
	for hash, certificate := range s {
		if length == 0 || !bytes.Equal(hash[:length], envelope.GetSenderCertHash()) || time.Now().After(certificate.NotAfter) {
			continue
		}
		payload := envelope.GetProtectedPayload().GetPayload()
		if !signedBy(certificate, payload, envelope.GetSignatureHash()) {
			return errSignature
		}
		if err := proto.Unmarshal(payload, into); err != nil {
			return fmt.Errorf("the reply is signed, but is no %s", into.ProtoReflect().Descriptor().Name())
		}
		return nil
	}
	return errUnknownSigner
}
