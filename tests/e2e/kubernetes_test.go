package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

// The scenarios' cluster has these addresses, as the manual's recipe has.
var (
	nodePortAddress = netip.MustParseAddr("192.0.2.10")
	podGateway      = netip.MustParseAddr("10.10.0.1")
	lanClient       = netip.MustParseAddr("192.0.2.77")
)

func init() { commandSets = append(commandSets, addKubernetesCommands) }

func addKubernetesCommands(add func(string, int, command)) {
	add("kubernetes", 1, (*script).kubernetes)
	add("kubectl", 1, func(s *script, negated bool, args []string) {
		s.on(negated, append([]string{"node"}, kubectl(args...)...))
	})
	add("pods", 1, (*script).pods)
	add("probes", 1, (*script).probes)
}

// kubernetes VERB... runs cluster.sh, which lists the verbs. Its first call copies the cluster's files to the directory kubernetes,
// and adds kubectl to the PATH.
func (s *script) kubernetes(_ bool, args []string) {
	if s.system == nil {
		s.ts.Fatalf("Kubernetes runs only after boot-os")
	}
	dir := s.ts.MkAbs("kubernetes")
	if _, err := os.Stat(dir); err != nil {
		s.ts.Check(os.CopyFS(dir, os.DirFS("testdata/runtimes/kubernetes")))
		s.Settings = append(s.Settings, "KUBECONFIG="+filepath.Join(dir, "kubeconfig"))
		s.ts.Setenv("PATH", filepath.Join(s.ts.Getenv("RUNTIMES"), "kubernetes/bin")+":"+s.ts.Getenv("PATH"))
	}
	s.on(false, append([]string{"node", "sh", "kubernetes/cluster.sh"}, args...))
}

// kubectl returns a command line that looks for kubectl in the scenario's PATH.
func kubectl(args ...string) []string { return append([]string{"env", "kubectl"}, args...) }

// pods NAME[.NAMESPACE]... waits until each pod is ready. It then sets $ip_NAME or $ip_NAME_NAMESPACE, and links the argument, as a
// path, to the pod's network namespace.
func (s *script) pods(_ bool, args []string) {
	for _, pod := range args {
		name, namespace, _ := strings.Cut(pod, ".")
		err := lab.Eventually(s.patient(), func() error {
			var address strings.Builder
			get := kubectl("get", "pod", name, "--namespace", namespace, "-o", `jsonpath={.status.podIP} {.status.conditions[?(@.type=="Ready")].status}`)
			err := harness.Execute(s.system, s.command(get), &address, &address)
			if ip, ready := strings.CutSuffix(address.String(), " True"); err == nil && ready {
				s.ts.Setenv("ip_"+strings.ReplaceAll(pod, ".", "_"), ip)
				return s.linkPodNamespace(pod, ip)
			}
			time.Sleep(500 * time.Millisecond) // Leaves the processor to the cluster.
			return fmt.Errorf("pod %s is not ready: %s", pod, &address)
		})
		if err != nil {
			s.on(false, append([]string{"node"}, kubectl("get", "events", "--all-namespaces")...))
			s.ts.Fatalf("%v", err)
		}
	}
}

// linkPodNamespace makes a symbolic link to the namespace that containerd has pinned and that has this address.
func (s *script) linkPodNamespace(link, ip string) error {
	pins, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/run/netns/cni-*", s.system.init.Process.Pid))
	for _, pin := range pins {
		var addresses []net.Addr
		err := lab.Place(pin).Do(func() (err error) {
			addresses, err = net.InterfaceAddrs()
			return err
		})
		if err == nil && slices.ContainsFunc(addresses, func(a net.Addr) bool { return strings.HasPrefix(a.String(), ip+"/") }) {
			_ = os.Remove(s.ts.MkAbs(link))
			return os.Symlink(pin, s.ts.MkAbs(link))
		}
	}
	return fmt.Errorf("no pod's namespace has the address %s", ip)
}

// serviceProbe is one request of a table of probes, and the outcome that it must have.
type serviceProbe struct {
	client, protocol string
	place            lab.Place
	to               netip.AddrPort
	server, want     string
}

// probes FILE makes all requests of a table such as services.probes at once, each a single time, and lists the wrong outcomes.
func (s *script) probes(_ bool, args []string) {
	var clients []string
	var probes []serviceProbe
	for line := range strings.Lines(os.Expand(s.ts.ReadFile(args[0]), s.ts.Getenv)) {
		switch cells := strings.Fields(line); {
		case len(cells) == 0 || cells[0] == "#":
		case clients == nil:
			clients = cells[2:]
		default:
			for i, client := range clients {
				for _, protocol := range []string{"tcp", "udp"} {
					probes = append(probes, serviceProbe{client, protocol, s.place(client), endpoint(cells[0]), cells[1], cells[2+i]})
				}
			}
		}
	}
	probes = slices.DeleteFunc(probes, func(p serviceProbe) bool { return p.want == "-" })
	failures := make([]error, len(probes))
	var running sync.WaitGroup
	for i, p := range probes {
		running.Go(func() {
			if got := p.run(); got != p.want {
				failures[i] = fmt.Errorf("%s to %s %s: %s, not %s", p.client, p.protocol, p.to, got, p.want)
			}
		})
	}
	running.Wait()
	s.ts.Check(errors.Join(failures...))
	s.ts.Logf("%d probes had the right outcome", len(probes))
}

// run returns the outcome in the words of the table.
func (p serviceProbe) run() string {
	limit := 5 * time.Second
	if p.want == "dropped" {
		limit = silence
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var from netip.AddrPort
	if p.client == "outside" {
		from = netip.AddrPortFrom(lanClient, 0)
	}
	var answer lab.Answer
	c, err := p.place.Dial(ctx, p.protocol, from, p.to)
	if err == nil {
		defer c.Close()
		answer, err = c.Ask(ctx)
	}
	switch {
	case os.IsTimeout(err):
		return "dropped"
	// A reject rule in the output chain fails the sending of a datagram with EPERM.
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.EPERM):
		return "refused"
	case err != nil:
		return err.Error()
	case answer.Server != p.server:
		return answer.String()
	case answer.Client == netip.MustParseAddrPort(c.LocalAddr().String()).Addr():
		return "own"
	case answer.Client == podGateway:
		return "gateway"
	case answer.Client == nodePortAddress:
		return "port"
	}
	return answer.String()
}
