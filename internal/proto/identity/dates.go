package identity

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// DateError is the error for a certificate that would be valid at another time.
type DateError struct{ From, To time.Time }

func (e DateError) Error() string {
	return fmt.Sprintf("either the node's clock or the certificate is wrong: that is valid from %s to %s", e.From.Format(time.DateOnly), e.To.Format(time.DateOnly))
}

// Verify is [x509.Certificate.Verify], but returns a [DateError] if only the dates are wrong.
func Verify(leaf *x509.Certificate, intermediates []*x509.Certificate, options x509.VerifyOptions) error {
	options.Intermediates = x509.NewCertPool()
	for _, c := range intermediates {
		options.Intermediates.AddCert(c)
	}
	_, err := leaf.Verify(options)
	if err == nil {
		return nil
	}
	for _, c := range append([]*x509.Certificate{leaf}, intermediates...) {
		for _, options.CurrentTime = range []time.Time{c.NotBefore, c.NotAfter} {
			chains, invalid := leaf.Verify(options)
			if invalid == nil {
				from := slices.MaxFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) }).NotBefore
				to := slices.MinFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
				return DateError{from, to}
			}
			// The library checks the dates first, and that error would hide a worse one.
			if _, onlyDates := errors.AsType[x509.CertificateInvalidError](invalid); !onlyDates {
				err = invalid
			}
		}
	}
	return err
}
