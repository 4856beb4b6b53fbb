package testfleet

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lab/fleet"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// Fault is one of the words below, "VERB=CODE" to answer so without a body ("all" is any verb),
// "ID=CODE" to answer so the info on one object ("device" is the node), or "hang=VERB" to act on that request and never answer it.
type Fault string

// The faults of the reply with a config, and those of TLS.
const (
	Healthy Fault = ""
	// Cut breaks off in the middle, and Halved sends the first half as if that were all.
	Cut    Fault = "cut"
	Halved Fault = "halved"
	// Altered has one byte changed after signing, and Forged is signed under another root.
	Altered Fault = "altered"
	Forged  Fault = "forged"
	// Bare is signed and has no config, which the specification has in place of a 304.
	Bare Fault = "bare"
	// Endless never stops sending, and Page is a login form.
	Endless Fault = "endless"
	Page    Fault = "page"
	// Portal has a certificate of its own, and Early one that is valid only in the future.
	Portal Fault = "portal"
	Early  Fault = "early"
)

// Fail sets the fault until the next call.
func (c *Controller) Fail(fault Fault) { c.locked(func() { c.fault = fault }) }

func (c *Controller) serverKey() fleet.KeyPair {
	pair := c.TLS
	c.locked(func() {
		if other, faulty := (map[Fault]fleet.KeyPair{Portal: c.Untrusted, Early: c.notYetValid})[c.fault]; faulty {
			pair = other
		}
	})
	return pair
}

type response struct {
	code int
	body []byte
	// transportFault is how it goes wrong on the wire.
	transportFault Fault
}

const hang Fault = "hang"

func (f Fault) refuse(verb string) response {
	subject, text, _ := strings.Cut(string(f), "=")
	if code, err := strconv.Atoi(text); err == nil && (subject == verb || subject == "all") {
		return response{code: code}
	}
	if f == Portal || f == Early {
		return response{code: http.StatusGone, transportFault: Portal} // A connection from before ends.
	}
	return response{}
}

func (c *Controller) spoil(verb string, reply fleet.Reply) response {
	f, r := c.fault, response{code: reply.Code, body: reply.Body()}
	if f == hang+"="+Fault(verb) {
		return response{code: r.code, transportFault: hang}
	}
	if verb != "config" || r.code != http.StatusOK {
		return r
	}
	switch r.transportFault = f; f {
	case Halved:
		r.body = r.body[:len(r.body)/2]
	case Altered:
		r.body[bytes.Index(r.body, []byte(fleet.UUID))+len(fleet.UUID)-1] ^= 1
	case Forged:
		reply.Signer = c.Untrusted
		r.body = reply.Body()
	case Bare:
		reply.Message = &eveapi.ConfigResponse{ConfigHash: reply.Message.(*eveapi.ConfigResponse).GetConfigHash()}
		r.body = reply.Body()
	case Page:
		r.body = []byte("<html><form>Please log in</form></html>")
	default:
	}
	return r
}

func (r response) write(w http.ResponseWriter, request *http.Request) {
	switch r.transportFault {
	case hang:
		<-request.Context().Done()
		return
	case Portal:
		panic(http.ErrAbortHandler)
	case Cut:
		w.Header().Set("Content-Length", fmt.Sprint(len(r.body)))
		r.body = r.body[:len(r.body)/2]
	default:
	}
	w.WriteHeader(r.code)
	_, err := w.Write(r.body)
	for filler := make([]byte, 1<<16); r.transportFault == Endless && err == nil; {
		_, err = w.Write(filler)
	}
}
