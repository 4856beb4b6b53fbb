package ipam_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func site(t *testing.T, apps string) config.Config {
	t.Helper()
	document, err := config.Read("site", strings.NewReader(
		"{version: 1, networks: [{name: n, subnet: 10.0.0.0/29}, {name: m, subnet: 10.1.0.0/29}], apps: ["+apps+"]}"))
	if err != nil || len(document.Problems) > 0 {
		t.Fatal(err, document)
	}
	return config.Accept(document.Config, config.Config{}).Running
}

func TestAllocationsStayWhereTheyCan(t *testing.T) {
	const b, c = "{name: b, interfaces: [network: m, network: n]}", "{name: c, interfaces: [network: n]}"
	first := ipam.Allocate(site(t, b+","+c), ipam.Sources{})
	for apps, want := range map[string]string{
		b + "," + c + ", {name: a, interfaces: [network: n]}":                      "a:hfv4=10.0.0.4 b:hfv1=10.1.0.2 b:hfv2=10.0.0.2 c:hfv3=10.0.0.3",
		b + "," + c + ", {name: d, interfaces: [{network: n, ip: 10.0.0.2}]}":      "b:hfv1=10.1.0.2 b:hfv2=10.0.0.4 c:hfv3=10.0.0.3 d:hfv4=10.0.0.2",
		"{name: a, interfaces: [network: n]}, {name: b, interfaces: [network: n]}": "a:hfv4=10.0.0.4 b:hfv1=10.0.0.2",
	} {
		next := site(t, apps)
		given := ipam.Allocate(next, ipam.Sources{Stored: first})
		var got []string
		for _, app := range next.Apps {
			for _, i := range given.Apps[app.ID].Interfaces {
				got = append(got, fmt.Sprintf("%s:%s=%s", app.ID, i.Link(), i.IP))
			}
		}
		if strings.Join(got, " ") != want || given.Apps["b"].Interfaces[0].MAC != first.Apps["b"].Interfaces[0].MAC {
			t.Errorf("%s\ngot  %v\nwant %s", apps, got, want)
		}
		if again := ipam.Allocate(next, ipam.Sources{Stored: given}); !reflect.DeepEqual(again, given) {
			t.Errorf("%s: a restart would change it to %v", apps, again)
		}
	}
}
