// Package labtest has the operations on a lab that only tests and benchmarks need.
package labtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Signal sends a signal to services, and returns when they are gone. Their supervisor goes on.
func Signal(ctx context.Context, l *lab.Lab, signal syscall.Signal, services ...string) error {
	var victims []int
	for _, service := range l.Status().Services {
		if !slices.Contains(services, service.Name) {
			continue
		}
		if service.PID == 0 {
			return fmt.Errorf("%s is not running", service.Name)
		}
		victims = append(victims, service.PID)
	}
	for _, pid := range victims {
		if err := syscall.Kill(pid, signal); err != nil {
			return err
		}
	}
	return lab.Eventually(ctx, func() error {
		if slices.ContainsFunc(victims, func(pid int) bool { return syscall.Kill(pid, 0) == nil }) {
			return errors.New("a service outlives the signal")
		}
		return nil
	})
}

// App returns the status of the app with this name.
func App(l *lab.Lab, name string) (status.App, error) {
	apps := l.Status().Apps
	if i := slices.IndexFunc(apps, func(a status.App) bool { return a.Name == name }); i >= 0 {
		return apps[i], nil
	}
	return status.App{}, fmt.Errorf("the node has no app %q", name)
}

// Serve is [lab.Place.ServeWeb] if network is "tcp". If it is "udp", it gives the same answer to each datagram.
func Serve(place lab.Place, network, address, name string) (socket io.Closer, err error) {
	if network != "udp" {
		return place.ServeWeb(address, name)
	}
	err = place.Do(func() error {
		conn, err := net.ListenPacket(network, address)
		if socket = conn; err == nil {
			go answerDatagrams(conn, name)
		}
		return err
	})
	return socket, err
}

func answerDatagrams(conn net.PacketConn, name string) {
	for buffer := make([]byte, 64); ; {
		_, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		client, _, _ := net.SplitHostPort(from.String())
		_, _ = conn.WriteTo(fmt.Appendln(nil, name, "sees", client), from)
	}
}
