package container

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestAStoredContainerThatNeedsALaterFeatureDoesNotRun(t *testing.T) {
	site := config.Config{Networks: []config.Network{{
		Object: config.Object{ID: "lan", Name: "lan"}, Type: config.Local, Backend: config.Linux,
		Subnet: netip.MustParsePrefix("10.1.0.0/24"), Gateway: netip.MustParseAddr("10.1.0.1"),
	}}}
	for needs, runs := range map[string]bool{`[]`: true, `["later"]`: false} {
		var stored Attachment
		if err := json.Unmarshal([]byte(`{"name": "pod", "wanted": {"network": "lan"}, "needs": `+needs+`}`), &stored); err != nil {
			t.Fatal(err)
		}
		stored.Container, stored.Interface = "c1", "eth0"
		verdict := Accept(site, site, ipam.Allocations{}, map[string]Attachment{stored.AppID(): stored}, nil)
		refused := len(verdict.Problems) == 1 && strings.Contains(verdict.Problems[0].Cause, `needs feature "later"`)
		if (len(verdict.Running.Apps) == 1) != runs || refused == runs {
			t.Errorf("with needs %s: apps %v, problems %v", needs, verdict.Running.Apps, verdict.Problems)
		}
	}
}

func TestAPortStaysOnLocalhostWhenItsNetworkLosesItsPort(t *testing.T) {
	asked := []config.Publish{{Port: 1}, {Port: 2, Localhost: true}, {Port: 3, Via: "wan"}}
	site := config.Config{Ports: []config.Port{{Object: config.Object{ID: "wan", Name: "wan"}}, {Object: config.Object{ID: "lte", Name: "lte"}}}}
	for port, want := range map[string][]config.Publish{"wan": asked, "lte": asked[:2], "": {{Port: 2, Localhost: true, Remote: acl.Loopback}}} {
		if got := stillPublished(asked, config.Network{Port: port}, site); !slices.Equal(got, want) {
			t.Errorf("with port %q: got %v, want %v", port, got, want)
		}
	}
}
