package identity

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// DateError is that of a certificate which would be good at another time.
type DateError struct{ From, To time.Time }

func (e DateError) Error() string {
	return fmt.Sprintf("either the node's clock or the certificate is wrong: that is valid from %s to %s", e.From.Format(time.DateOnly), e.To.Format(time.DateOnly))
}

// Verify is the certificate's own, but returns a [DateError] where nothing else is wrong.
func Verify(leaf *x509.Certificate, intermediates []*x509.Certificate, options x509.VerifyOptions) error {
	options.Intermediates = x509.NewCertPool()
	dates := DateError{leaf.NotBefore, leaf.NotAfter}
	for _, c := range intermediates {
		options.Intermediates.AddCert(c)
	}
	_, err := leaf.Verify(options)
	if err == nil {
		return nil
	}
	for _, c := range append([]*x509.Certificate{leaf}, intermediates...) {
		for _, options.CurrentTime = range []time.Time{c.NotBefore, c.NotAfter} {
			chains, wrong := leaf.Verify(options)
			if wrong == nil {
				dates.From = slices.MaxFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) }).NotBefore
				dates.To = slices.MinFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
				return dates
			}
			// The dates are looked at first, and would hide a worse fault.
			if _, onlyDates := errors.AsType[x509.CertificateInvalidError](wrong); !onlyDates {
				err = wrong
			}
		}
	}
	return err
}
