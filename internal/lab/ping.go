package lab

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

var lastPingID atomic.Uint32

// Ping is a stream of echo requests, one every millisecond.
type Ping struct {
	conn           *net.IPConn
	id             int
	request, reply icmp.Type
	stop           chan struct{}
	done           chan struct{}

	mutex sync.Mutex
	// answered has an entry for each request.
	answered []bool
	sent     []time.Time
	// counted is the index of the first request that [Ping.Stop] counts.
	counted int
}

// Loss is what became of a stream's requests.
type Loss struct {
	Sent, Lost int
	// Gap is the longest time from a request that was lost to the next that was answered.
	Gap time.Duration
}

// Ping starts a stream of echo requests. The stream continues through any change to the place's links.
func (p Place) Ping(to netip.Addr) (*Ping, error) {
	stream := &Ping{id: int(uint16(lastPingID.Add(1))), stop: make(chan struct{}), done: make(chan struct{})}
	network := "ip4:icmp"
	if stream.request, stream.reply = ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply; to.Is6() {
		network, stream.request, stream.reply = "ip6:ipv6-icmp", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	err := p.Do(func() (err error) {
		stream.conn, err = net.ListenIP(network, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	if socket, err := stream.conn.SyscallConn(); err == nil {
		// A reply that we are too slow to read must not count as lost.
		_ = socket.Control(func(fd uintptr) { kernel.GrowBuffer(int(fd), unix.SO_RCVBUF, 4<<20) })
	}
	go stream.send(to)
	go stream.receive()
	return stream, nil
}

func (p *Ping) send(to netip.Addr) {
	defer close(p.done)
	ticks := time.NewTicker(time.Millisecond)
	defer ticks.Stop()
	for count := 0; ; count++ {
		p.mutex.Lock()
		p.answered, p.sent = append(p.answered, false), append(p.sent, time.Now())
		p.mutex.Unlock()
		echo := &icmp.Echo{ID: p.id, Seq: int(uint16(count)), Data: binary.BigEndian.AppendUint32(nil, uint32(count))}
		request, _ := (&icmp.Message{Type: p.request, Body: echo}).Marshal(nil)
		_, _ = p.conn.WriteTo(request, &net.IPAddr{IP: to.AsSlice()}) // A request that cannot be sent counts as lost.
		select {
		case <-ticks.C:
		case <-p.stop:
			return
		}
	}
}

func (p *Ping) receive() {
	for buffer := make([]byte, 256); ; {
		size, _, err := p.conn.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		reply, err := icmp.ParseMessage(p.reply.Protocol(), buffer[:size])
		if err != nil || reply.Type != p.reply {
			continue
		}
		if echo, ok := reply.Body.(*icmp.Echo); ok && echo.ID == p.id && len(echo.Data) == 4 {
			p.mutex.Lock()
			if index := int(binary.BigEndian.Uint32(echo.Data)); index < len(p.answered) {
				p.answered[index] = true
			}
			p.mutex.Unlock()
		}
	}
}

func (p *Ping) lossFrom(first int) (loss Loss) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	lastAnswered := first - 1
	for i := first; i < len(p.answered); i++ {
		if loss.Sent++; p.answered[i] {
			loss.Gap, lastAnswered = max(loss.Gap, p.sent[i].Sub(p.sent[lastAnswered+1])), i
		} else {
			loss.Lost++
		}
	}
	return loss
}

// Flowing waits until a request sent from now on has been answered.
func (p *Ping) Flowing(ctx context.Context) error {
	first := p.lossFrom(0).Sent
	return Eventually(ctx, func() error {
		if loss := p.lossFrom(first); loss.Lost == loss.Sent {
			return errors.New("pings go unanswered")
		}
		return nil
	})
}

// CountFromNow leaves the requests so far out of the count, as the first ones race to create the conntrack entry.
func (p *Ping) CountFromNow() { p.counted = p.lossFrom(0).Sent - 1 }

// Stop ends the stream, and returns the loss once the last replies have arrived or are overdue.
func (p *Ping) Stop() (loss Loss) {
	close(p.stop)
	<-p.done
	grace, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
	defer cancel()
	_ = Eventually(grace, func() error {
		// Replies come in order, so none is on its way if the last request has been answered.
		if loss = p.lossFrom(p.counted); loss.Lost > 0 && (p.lossFrom(p.counted+loss.Sent-1).Lost > 0 || loss.Lost < 3) {
			return errors.New("replies are missing")
		}
		return nil
	})
	_ = p.conn.Close()
	return loss
}
