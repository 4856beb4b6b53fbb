package metrics

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// dialer starts a server on the loopback, and returns a way to connect to it from 127.0.0.CLIENT.
func dialer(t *testing.T) func(client byte) net.Conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go serve(t.Context(), listener, http.NotFoundHandler())
	return func(client byte) net.Conn {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, client)}}).Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		// That is sooner than the server would close an idle connection by itself.
		_ = conn.SetDeadline(time.Now().Add(requestTimeout * 2 / 3))
		return conn
	}
}

// ask returns the status of the answer, or zero if there is none.
func ask(conn net.Conn, header string) int {
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: node\r\nNote: %s\r\n\r\n", header)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func isClosed(conn net.Conn) bool {
	_, err := io.ReadAll(conn)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestAClientWithManyConnectionsLosesOnlyItsOwn(t *testing.T) {
	dial := dialer(t)
	scraper := dial(1)
	var idle []net.Conn
	for range 100 {
		idle = append(idle, dial(2))
	}
	for i, conn := range idle[:100-connectionsPerClient] {
		if !isClosed(conn) {
			t.Fatalf("connection %d is kept", i)
		}
	}
	for name, conn := range map[string]net.Conn{"another client": scraper, "a new connection of the same one": dial(2)} {
		if ask(conn, "") != http.StatusNotFound {
			t.Errorf("%s gets no answer", name)
		}
	}
}

func TestAllClientsTogetherAreBounded(t *testing.T) {
	dial := dialer(t)
	first := dial(1)
	dial(1)
	for client := range byte(maxConnections - 1) {
		dial(2 + client)
	}
	if !isClosed(first) {
		t.Error("the client with the most connections keeps them all")
	}
}

func TestALargeHeaderIsRefused(t *testing.T) {
	if status := ask(dialer(t)(1), strings.Repeat("a", 2*maxHeaderSize)); status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("the answer is %d", status)
	}
}

func TestRequestsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, began := paced(http.NotFoundHandler(), time.Tick(requestSpacing)), time.Now()
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() { handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)) })
		}
		if requests.Wait(); time.Since(began) != time.Second {
			t.Errorf("20 requests take %v", time.Since(began))
		}
	})
}
