package controller

import (
	"bytes"
	"crypto/x509"
	"os"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const adamsDevice = "28e1bbcd-37c0-41bc-abc2-3167ce00d496"

// adam returns what a real Adam has sent.
func adam(t testing.TB) (roots *x509.CertPool, certificates, reply []byte) {
	read := func(name string) []byte {
		data, err := os.ReadFile("../../../tests/samples/adam/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(read("root.pem"))
	return roots, read("certs.bin"), read("config.bin")
}

func take(roots *x509.CertPool, certificates, reply []byte) (*Push, error) {
	var response eveapi.ConfigResponse
	trusted, err := readSigners(certificates, roots)
	if err == nil {
		err = trusted.open(reply, &response)
	}
	if err != nil {
		return nil, err
	}
	return readPush(&response, adamsDevice)
}

func TestAdamsRepliesAreVerified(t *testing.T) {
	roots, certificates, reply := adam(t)
	push, err := take(roots, certificates, reply)
	if err != nil || push.Hash != "oakxw6qNWfhB0-5yGb2Ds_vt4qPT9wtX9OCtvH0uRoA=" || len(push.Config.Apps) != 2 || push.Timestamp.IsZero() {
		t.Fatalf("%+v: %v", push, err)
	}
	if _, err := take(x509.NewCertPool(), certificates, reply); err == nil {
		t.Error("it is taken under no root")
	}
	if _, err := take(roots, certificates, certificates); err == nil {
		t.Error("a signed reply of another kind is taken for a config")
	}
}

func TestAnyOneChangedByteIsRejected(t *testing.T) {
	roots, certificates, reply := adam(t)
	trusted, err := readSigners(certificates, roots)
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		body []byte
		open func([]byte) error
	}{
		"config": {reply, func(body []byte) error { return trusted.open(body, &eveapi.ConfigResponse{}) }},
		"certs": {certificates, func(body []byte) error {
			_, err := readSigners(body, roots)
			return err
		}},
	} {
		var envelope eveapi.AuthContainer
		if err := proto.Unmarshal(test.body, &envelope); err != nil || test.open(test.body) != nil {
			t.Fatal(name, err)
		}
		for _, part := range [][]byte{envelope.GetProtectedPayload().GetPayload(), envelope.GetSignatureHash(), envelope.GetSenderCertHash()} {
			for at := range part {
				changed := slices.Clone(test.body)
				if changed[bytes.LastIndex(test.body, part)+at] ^= 1 << (at % 8); test.open(changed) == nil {
					t.Errorf("%s is taken with byte %d of %d changed", name, at, len(part))
				}
			}
		}
		for length := range test.body {
			if test.open(test.body[:length]) == nil {
				t.Errorf("%s is taken when cut to %d bytes", name, length)
			}
		}
	}
}

func FuzzEnvelope(f *testing.F) {
	roots, certificates, reply := adam(f)
	signed, _ := take(roots, certificates, reply)
	f.Add(certificates, reply)
	f.Fuzz(func(t *testing.T, certificates, reply []byte) {
		if push, err := take(roots, certificates, reply); err == nil && push.Hash != signed.Hash {
			t.Errorf("it takes what Adam has not signed: %+v", push)
		}
	})
}

func FuzzPush(f *testing.F) {
	id, _ := proto.Marshal(&eveapi.EdgeDevConfig{Id: &eveapi.UUIDandVersion{Uuid: adamsDevice}})
	for _, name := range []string{"local-acl", "routes-multiport", "vlans/switch-vlan", "vlans/bond-vlan-static", "devices/sriov"} {
		data, err := os.ReadFile("../../../tests/samples/eve/" + name + ".pb")
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		push, err := readPush(&eveapi.ConfigResponse{Config: slices.Concat(data, id)}, adamsDevice)
		if err != nil {
			return
		}
		// What runs of it is accepted again as it is.
		running := config.Accept(push.Config, config.Config{}).Running
		if again := config.Accept(running, running).Running; len(again.Apps) != len(running.Apps) || len(again.Networks) != len(running.Networks) {
			t.Errorf("%+v becomes %+v", running, again)
		}
	})
}
