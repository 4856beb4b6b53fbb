package controller

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func TestAReplyPastALimitIsRefusedByName(t *testing.T) {
	roots, _, _ := adam(t)
	certificates := func(count int) error {
		one, _ := proto.Marshal(&eveapi.ZControllerCert{Certs: []*eveapi.ZCert{{}}})
		body, _ := proto.Marshal(&eveapi.AuthContainer{ProtectedPayload: &eveapi.AuthBody{Payload: bytes.Repeat(one, count)}})
		_, err := readSigners(body, roots)
		return err
	}
	apps := func(count int) error {
		one, _ := proto.Marshal(&eveapi.EdgeDevConfig{Apps: []*eveapi.AppInstanceConfig{{}}})
		_, err := readPush(&eveapi.ConfigResponse{Config: bytes.Repeat(one, count)}, adamsDevice)
		return err
	}
	for want, err := range map[string]error{
		"past the limit of 32 certificates":        certificates(33),
		"certificates: a list is past the limit":   certificates(500_000),
		"5001 apps is past the limit of 5000":      apps(5001),
		"a list is past the limit of 100000 items": apps(8_000_000),
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the error is %.200v, and should say %q", err, want)
		}
	}
}
