package firewall

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/testkit/golden"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// whole is all parts of a site's ruleset.
type whole struct {
	Ruleset
	acls []*InterfaceRuleset
}

func compile(sample golden.Sample, last *whole) *whole {
	return compileSite(sample.Site(), Host{Bridges: sample.Bridges, OVSUserspace: true}, last)
}

func compileSite(s *site.Site, host Host, last *whole) *whole {
	w, publishes := &whole{}, false
	for _, port := range s.Ports {
		for range s.PublishedOn(port) {
			publishes = true
		}
	}
	add := func(part Ruleset) {
		w.Objects = append(w.Objects, part.Objects...)
		w.Add(part.Summary)
	}
	for _, n := range s.Networks {
		if !n.Exists() {
			continue
		}
		add(Network(n, host))
		for _, member := range n.Members {
			w.acls = append(w.acls, Interface(member, host, publishes, last.acls))
			add(w.acls[len(w.acls)-1].Ruleset)
		}
	}
	if slices.ContainsFunc(s.Networks, (*site.Network).Exists) {
		add(Ports(s, host, w.Summary, PortRuleset{}).Ruleset)
		add(Base(host, w.Summary))
	}
	return w
}

func byName(r *whole) map[string]*nft.Object {
	objects := map[string]*nft.Object{}
	for _, o := range r.Objects {
		objects[o.Name()] = o
	}
	return objects
}

var ruleComment = regexp.MustCompile(`comment "(.*)"`)

// summary describes a chain by its rules' comments in order, each of which ends in a hash of the rule's expressions.
func summary(name, text string) string {
	for _, comment := range ruleComment.FindAllStringSubmatch(text, -1) {
		name += "\n\t" + comment[1]
	}
	return name
}

// Set elements are only counted here. The test of the snapshots on a real kernel compares their keys.
func TestRulesetIsWhatTheKernelHad(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		var got, want []string
		for name, o := range byName(compile(sample, &whole{})) {
			if words := strings.Fields(name); words[1] == "element" {
				got = append(got, strings.Join(words[:3], " "))
			} else {
				got = append(got, string(bytes.Join(append([][]byte{[]byte(name)}, o.Comments()...), []byte("\n\t"))))
			}
		}
		block := regexp.MustCompile(`(?m)^\t(chain|set|map) (\S+) \{\n((?:\t\t.*\n)*)`)
		for _, table := range sample.Find("node: nft list ruleset", `^table (\S+) holdfast \{\n((?:\t.*\n)*)`) {
			want = append(want, table[0]+" table")
			for _, o := range block.FindAllStringSubmatch(table[1], -1) {
				kind, name, body := strings.Replace(o[1], "map", "set", 1), o[2], o[3]
				want = append(want, summary(table[0]+" "+kind+" "+name, body))
				want = append(want, slices.Repeat([]string{table[0] + " element " + name}, strings.Count(body, "\telement "))...)
			}
		}
		golden.SameLines(t, "ruleset", got, want)
	})
}

func TestRulesetHasAllThatItRefersTo(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		objects := byName(compile(sample, &whole{}))
		for name, o := range objects {
			for _, need := range o.Needs() {
				if objects[need.Key.Name] == nil {
					t.Errorf("%s needs %s", name, need.Key.Name)
				}
			}
		}
	})
}

func digests(r *whole) map[string]uint64 {
	sums := map[string]uint64{}
	for name, o := range byName(r) {
		sums[name] = o.Digest()
	}
	return sums
}

func TestReusedACLsGiveTheSameRulesetAsNewOnes(t *testing.T) {
	var rulesets []*whole
	for _, name := range []string{"local", "acl-local", "acl-switch", "publish", "router-app", "ipv6", "overlay", "switch-shared"} {
		rulesets = append(rulesets, compile(golden.Load(t, name), &whole{}))
	}
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		fresh := compile(sample, &whole{})
		for i, last := range rulesets {
			if !maps.Equal(digests(compile(sample, last)), digests(fresh)) {
				t.Errorf("the ruleset differs after number %d", i)
			}
		}
		for i, acl := range compile(sample, fresh).acls {
			if acl != fresh.acls[i] {
				t.Errorf("the unchanged ACLs of interface %d are compiled again", i)
			}
		}
	})
}

func TestEditChangesOnlyWhatDependsOnIt(t *testing.T) {
	// These chains have the conntrack mark of allowed connections, so a change of them sends all connections through the ACLs again.
	marked := []string{"inet chain forward", "inet chain from_node", "inet chain input", "inet chain judge"}
	for name, test := range map[string]struct {
		edit func(*site.Site, *Host)
		want []string
	}{
		"nothing": {func(*site.Site, *Host) {}, nil},
		"an ACL": {
			func(s *site.Site, _ *Host) {
				i := s.Networks[0].Members[1]
				i.ACL = append([]config.Rule{{Action: config.Drop, Direction: config.In, Protocol: config.UDP}}, i.ACL...)
			},
			append([]string{"inet chain hfv2_in", "inet chain hfv2_out"}, marked...),
		},
		"a chain that could not be written": {func(_ *site.Site, h *Host) { h.FailedChains = []string{"inet chain hfv1_in"} }, marked},
		"another program forwards": {
			func(_ *site.Site, h *Host) { h.ForwardsIPv4 = []string{"eth0"} },
			[]string{"inet chain passing", "inet element routing_ports eth0", "inet set routing_ports"},
		},
		"another program has port 53": {
			func(s *site.Site, h *Host) {
				h.TakenDNS = map[DNSEndpoint]bool{{s.Networks[0].Gateway, config.UDP}: true}
			},
			[]string{
				"inet chain from_node", "inet chain hf1_dns_udp", "inet chain input", "inet chain redirect_dns_udp",
				"inet element redirected_dns_udp hf1 10.1.0.1", "inet set redirected_dns_udp",
			},
		},
	} {
		sample := golden.Load(t, "local")
		last, s, host := compile(sample, &whole{}), sample.Site(), Host{}
		test.edit(s, &host)
		before, after := digests(last), digests(compileSite(s, host, last))
		maps.DeleteFunc(after, func(name string, sum uint64) bool { return before[name] == sum })
		if got := slices.Sorted(maps.Keys(after)); !slices.Equal(got, slices.Sorted(slices.Values(test.want))) {
			t.Errorf("%s changes %q, want %q", name, got, test.want)
		}
	}
}
