package attach

import (
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
)

var defaultDirs = store.Dirs{Persist: "/persist/holdfast", Runtime: "/run/holdfast"}

func TestOptionsTakeAnACLInEachStyleOfYAML(t *testing.T) {
	for _, acl := range []string{
		"[{action: allow, protocol: tcp, remote_port: 443}, {action: allow}]",
		`[{"action":"allow","protocol":"tcp","remote_port":443},{"action":"allow"}]`,
		"- action: &a allow # web\n  protocol: tcp\n  remote_port: 443\n- action: *a\n",
	} {
		o, err := ReadOptions(map[string]string{"network": "lan", "acl": acl, "vlan": "20", "persist": "/data/hf/"}, defaultDirs)
		if err != nil || o.Wanted.Network != "lan" || o.Wanted.VLAN != 20 || len(o.Wanted.ACL) != 2 || o.Wanted.ACL[0].Protocol.String() != "tcp" {
			t.Errorf("%q gives %+v, %v", acl, o.Wanted, err)
		}
		if o.Dirs.Persist != "/data/hf" || o.Dirs.Runtime != defaultDirs.Runtime {
			t.Errorf("the directories are %+v", o.Dirs)
		}
	}
}

func TestBadOptionsAreRefusedWithTheirCause(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"network", "", "the option network is missing"},
		{"mtu", "1400", `unknown option "mtu"`},
		{"persist", "data", `option persist: "data" is not an absolute path`},
		{"runtime", "", `option runtime: "" is not an absolute path`},
		{"vlan", "5000", `option vlan: "5000" is not a VLAN`},
		{"acl", "", "option acl: the value is empty"},
		{"acl", "[{action: allow", "option acl: not valid YAML"},
		{"acl", "[]\n---\n[{action: allow}]", "more text follows"},
		{"acl", "[{action: permit}]", `option acl: rule 1: action: "permit"`},
		{"acl", "[{action: allow, prot: tcp}]", `option acl: rule 1: unknown key "prot"`},
		{"acl", "&a [*a]", "option acl: nesting is past the limit"},
		{"acl", strings.Repeat(" ", int(maxOptionSize)+1), "past the limit of 128 KiB"},
	} {
		options := map[string]string{"network": "lan"}
		options[c.key] = c.value
		if _, err := ReadOptions(options, defaultDirs); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s=%.40q: got %v, want %q", c.key, c.value, err, c.want)
		}
	}
}
