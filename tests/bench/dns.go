package main

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	queriesPerRound = 2000
	dnsmasqPort     = "5353"
	dnsSite         = `version: 1
ports: [{name: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1, dns: [192.0.2.1]}]
networks: [{name: lan, port: eth0, subnet: 10.1.0.0/24}]
apps: [{name: app, interfaces: [{network: lan, acl: [{action: allow, host: example.com}, {action: allow, remote: 10.1.0.1}]}]}]
`
)

func dnsRows() []row {
	return []row{
		{"a cached DNS query (CPU)", "dnsmasq", seconds, 1.5, 31, askBoth(func(int) string { return "api.example.com" })},
		{"a forwarded DNS query (CPU)", "dnsmasq", seconds, 1.5, 31, askBoth(func(n int) string { return fmt.Sprintf("n%d.example.org", n) })},
	}
}

// askBoth runs dnsmasq on the gateway beside zedrouter, so that their packets take the same way.
func askBoth(nameOf func(int) string) func(*stage) (sides, error) {
	return func(s *stage) (sides, error) {
		b, err := s.runningBox(dnsSite)
		if err != nil {
			return sides{}, err
		}
		dnsmasq := exec.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--server=192.0.2.1", "--port="+dnsmasqPort)
		if err := b.Node.Start(dnsmasq); err != nil {
			return sides{}, err
		}
		s.atEnd(func() { _, _ = dnsmasq.Process.Kill(), dnsmasq.Wait() })
		now := b.Status()
		zedrouter := now.Services[slices.IndexFunc(now.Services, func(service status.Service) bool { return service.Name == "zedrouter" })]
		app := lab.Place(now.Apps[0].Netns)
		work, err := s.lookups(app, "53", zedrouter.PID, nameOf)
		baseline, baselineErr := s.lookups(app, dnsmasqPort, dnsmasq.Process.Pid, nameOf)
		return sides{work, baseline}, errors.Join(err, baselineErr)
	}
}

// lookups asks one query at a time. A round is charged with all that the server has used since the
// last one ended, so that work which it puts off, such as collecting garbage, counts too.
func (s *stage) lookups(app lab.Place, port string, pid int, nameOf func(int) string) (side, error) {
	var conn net.Conn
	if err := app.Do(func() (err error) {
		conn, err = net.Dial("udp", "10.1.0.1:"+port)
		return err
	}); err != nil {
		return nil, err
	}
	s.atEnd(func() { _ = conn.Close() })
	client, count := dns.Client{Timeout: 5 * time.Second}, 0
	ask := func() error {
		count++
		name := nameOf(count)
		reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA), &dns.Conn{Conn: conn})
		if err == nil && (len(reply.Answer) != 1 || dns.Field(reply.Answer[0], 1) != lab.AddressOf(name).String()) {
			err = fmt.Errorf("port %s gives a wrong answer: %v", port, reply)
		}
		return err
	}
	err := lab.Eventually(s, ask)
	used, clockErr := cpuTime(pid)
	return func() (float64, error) {
		for range queriesPerRound {
			if err := ask(); err != nil {
				return 0, err
			}
		}
		before := used
		used, err = cpuTime(pid)
		return (used - before).Seconds() / queriesPerRound, err
	}, errors.Join(err, clockErr)
}
