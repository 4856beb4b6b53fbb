package e2e

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var memoryCap = flag.Int("limits", 0, "try each limit, with this many `MiB` of data for each process")

// limitSite spreads apps over networks, and rules over apps. Every app may reach port 80.
func limitSite(networks, apps, rules int) string {
	text := []byte("version: 1\nports: [{name: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}]\nnetworks:\n")
	for n := range networks {
		text = fmt.Appendf(text, "- {name: net%d, port: eth0, subnet: 10.%d.%d.0/22}\n", n, n/64, n%64*4)
	}
	text = append(text, "apps:\n"...)
	for a := range apps {
		text = fmt.Appendf(text, "- name: app%d\n  interfaces:\n  - network: net%d\n    acl:\n", a, a%networks)
		for r := a + apps; r < rules; r += apps {
			text = fmt.Appendf(text, "    - {action: drop, protocol: udp, remote: 198.19.%d.%d/32}\n", r/256%256, r%256)
		}
		text = append(text, "    - {action: allow, protocol: tcp, remote_port: 80}\n"...)
	}
	return string(text)
}

func paddedSite(size int) string {
	const line = "# A comment takes room too, but it is of no use to the node.\n"
	site := limitSite(1, 1, 1)
	return (site + strings.Repeat(line, size/len(line)))[:size]
}

// mostRulesInOneApp searches for what just fits in one stored object.
func mostRulesInOneApp() int {
	return sort.Search(100_000, func(rules int) bool {
		_, err := config.Read("", strings.NewReader(limitSite(1, 1, rules+1)))
		return err != nil
	})
}

type limitTest struct {
	*testing.T
	*lab.Lab
	dir string
}

func newLimitTest(t *testing.T, site string) limitTest {
	l := limitTest{T: t, dir: t.TempDir()}
	capped := filepath.Join(l.dir, "capped")
	l.must(os.WriteFile(capped, fmt.Appendf(nil, "#!/bin/sh\nexec prlimit --data=%d \"$HOLDFAST_CAPPED\" \"$@\"\n", *memoryCap<<20), 0o700))
	var err error
	l.Lab, err = lab.New(l.dir, capped)
	l.must(err)
	t.Cleanup(func() { _ = l.Close() })
	l.Settings = []string{"HOLDFAST_CAPPED=" + harness.Program()}
	document, err := config.Read("site", strings.NewReader(site))
	l.must(err)
	l.must(errors.Join(l.Plug(document.Config), l.Start()))
	l.takes(site, "apply", "--timeout=10m", "-")
	return l
}

func (l limitTest) must(err error) {
	if l.Helper(); err != nil {
		l.Fatalf("%v\nthe node's log ends:\n%s", err, harness.LogTail(l.Lab))
	}
}

func (l limitTest) run(input string, args ...string) (string, error) {
	var output bytes.Buffer
	command, began := l.Command(args...), time.Now()
	command.Stdin = strings.NewReader(input)
	err := harness.Execute(l.Node, command, &output, &output)
	l.Logf("%s: %v in %.1f s", args[0], command.ProcessState, time.Since(began).Seconds())
	return fmt.Sprintf("%.1000s", &output), err
}

func (l limitTest) takes(input string, args ...string) {
	l.Helper()
	if output, err := l.run(input, args...); err != nil {
		l.must(fmt.Errorf("%w: %s", err, output))
	}
	ctx, cancel := context.WithTimeout(l.Context(), 10*time.Minute)
	defer cancel()
	_, err := l.Converge(ctx)
	l.must(err)
}

// refuses also checks that nothing has changed, and that no service has ever run out of memory.
func (l limitTest) refuses(limit, input string, args ...string) {
	l.Helper()
	before := l.Status()
	if output, err := l.run(input, args...); err == nil || !strings.Contains(output, "past the limit of "+limit) {
		l.Errorf("past the limit: %v: %s", err, output)
	}
	after := l.Status()
	if after.Generation != before.Generation || !reflect.DeepEqual(after.Apps, before.Apps) {
		l.Error("a refusal has changed the node")
	}
	if log, _ := os.ReadFile(l.LogPath); bytes.Contains(log, []byte("starting it again")) {
		l.must(errors.New("a service has died"))
	}
	for _, service := range after.Services {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", service.PID))
		l.Logf("%s has had at most %s", service.Name, regexp.MustCompile(`VmHWM:\s*(.*)`).FindSubmatch(text)[1])
	}
}

func TestEachLimitIsReachedAndKept(t *testing.T) {
	if *memoryCap == 0 {
		t.Skip("make limits runs it")
	}
	inOne := mostRulesInOneApp()
	for _, test := range []struct{ name, limit, at, past string }{
		{"file", "32 MiB", paddedSite(32 << 20), paddedSite(32<<20 + 1)},
		{"nesting", "64", limitSite(1, 1, 1), "version: 1\napps: " + strings.Repeat("[", 3<<20)},
		{"values", "4000000", limitSite(1, 1, 1), "version: 1\napps: [" + strings.Repeat("0,", 15<<20) + "]"},
		{"networks", "1000", limitSite(1000, 1000, 1000), limitSite(1001, 1000, 1000)},
		{"one network", "1000", limitSite(1, 1000, 1000), limitSite(1, 1001, 1001)},
		{"interfaces", "5000", limitSite(100, 5000, 5000), limitSite(100, 5001, 5001)},
		{"rules", "100000", limitSite(100, 500, 100_000), limitSite(100, 500, 100_001)},
		{"object", "1046528", limitSite(1, 1, inOne), limitSite(1, 1, inOne+1)},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := newLimitTest(t, test.at)
			l.refuses(test.limit, test.past, "apply", "-")
			apps := l.Status().Apps
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			_, err := lab.Place(apps[len(apps)-1].Netns).Ask(ctx, "tcp", netip.AddrPort{}, netip.MustParseAddrPort("198.18.0.1:80"))
			l.must(err)
		})
	}
	for _, backend := range []config.Backend{config.Linux, config.OVS} {
		t.Run("forwarding entries on "+string(backend), func(t *testing.T) {
			l := newLimitTest(t, fmt.Sprintf("version: 1\nports: [{name: eth0, dhcp: true}]\nnetworks: [{name: mesh, type: overlay, backend: %s, port: eth0, vni: 7}]", backend))
			entry := func(i int) string {
				return fmt.Sprintf(`{"op": "add", "peer": "198.51.100.%d", "mac": "02:00:00:%02x:%02x:%02x", "ip": "10.%[2]d.%d.%d"}`+"\n", i%100+1, i>>16+1, byte(i>>8), byte(i))
			}
			var feed strings.Builder
			for i := range 100_000 {
				feed.WriteString(entry(i))
			}
			l.takes(feed.String()+`{"op": "complete"}`, "fdb", "sync", "mesh")
			l.refuses("100000", entry(100_000), "fdb", "sync", "mesh")
			if macs := l.Status().Networks[0].Overlay.MACs; macs != 100_000 {
				t.Errorf("the overlay has %d MACs", macs)
			}
		})
	}
}
