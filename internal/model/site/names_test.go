package site

import (
	"fmt"
	"strings"
	"testing"
)

func TestNamesOfPodsAndAliases(t *testing.T) {
	pod := func(namespace string) *Container { return &Container{Pod: "web", PodNamespace: namespace} }
	aliased := func(aliases ...string) *Container { return &Container{Aliases: aliases} }
	for _, c := range []struct {
		// The apps get the addresses 10.1.0.2 and 10.1.0.3. A nil container is an app of the config.
		names      [2]string
		containers [2]*Container
		want       string
	}{
		{[2]string{"web.shop", "db"}, [2]*Container{pod("shop"), {}}, "db:[3] web:[2] web.shop:[2]"},
		{[2]string{"web.shop", "web.test"}, [2]*Container{pod("shop"), pod("test")}, "web.shop:[2] web.test:[3]"},
		{[2]string{"web.shop", "web"}, [2]*Container{pod("shop"), {}}, "web:[3] web.shop:[2]"},
		{[2]string{"web.shop", "db"}, [2]*Container{pod("shop"), aliased("Web")}, "db:[3] web:[3] web.shop:[2]"},
		{[2]string{"a", "b"}, [2]*Container{aliased("pool", "pool", "b", "!"), aliased("pool")}, "a:[2] b:[3] pool:[2 3]"},
		{[2]string{"a", "db"}, [2]*Container{aliased("db"), nil}, "a:[2] db:[3]"},
	} {
		in := Input{Containers: map[string]*Container{"first": c.containers[0], "second": c.containers[1]}}
		s := resolve(t, in, "{name: lan, subnet: 10.1.0.0/24}", fmt.Sprintf(`{id: first, name: %s, interfaces: [{network: lan, ip: 10.1.0.2}]},
  {id: second, name: %s, interfaces: [{network: lan, ip: 10.1.0.3}]}`, c.names[0], c.names[1]))
		if got := strings.ReplaceAll(fmt.Sprint(s.Networks[0].Names()), "10.1.0.", ""); got != "map["+c.want+"]" {
			t.Errorf("%v: got %s, want %s", c.names, got, c.want)
		}
	}
}
