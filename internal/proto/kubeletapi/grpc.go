// Package kubeletapi has the messages that a device plugin exchanges with the kubelet, and as much of gRPC as they need.
//
// It uses net/http's unencrypted HTTP/2, because the gRPC library would add to the start-up time and the memory of every holdfast process.
package kubeletapi

//go:generate go run ../eveapi/generate kubelet.proto

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/proto"
)

// The paths of the gRPC methods.
const (
	Register     = "/v1beta1.Registration/Register"
	GetOptions   = "/v1beta1.DevicePlugin/GetDevicePluginOptions"
	ListAndWatch = "/v1beta1.DevicePlugin/ListAndWatch"
	Allocate     = "/v1beta1.DevicePlugin/Allocate"
	ListPods     = "/v1.PodResourcesLister/List"
)

// Version is the version of the device plugin API.
const Version = "v1beta1"

const (
	contentType = "application/grpc"
	// A message follows a header with a flag for compression, and the message's length.
	headerSize, maxMessageSize = 5, 4 << 20

	statusOK, statusUnknown, statusUnimplemented = "0", "2", "12"
)

func frame(message proto.Message) ([]byte, error) {
	data, err := proto.Marshal(message)
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(data))), data...), err
}

func readMessage(source io.Reader, message proto.Message) error {
	var header [headerSize]byte
	if _, err := io.ReadFull(source, header[:]); err != nil {
		return fmt.Errorf("read a gRPC message: %w", err)
	}
	size := binary.BigEndian.Uint32(header[1:])
	if header[0] != 0 || size > maxMessageSize {
		return fmt.Errorf("a gRPC message is compressed, or past the limit of %d bytes", maxMessageSize)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(source, data); err != nil {
		return fmt.Errorf("read a gRPC message: %w", err)
	}
	return proto.Unmarshal(data, message)
}

func unencryptedHTTP2() *http.Protocols {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &protocols
}

// Call calls a method of the server at a Unix socket, on a connection of its own.
func Call(ctx context.Context, socket, method string, request, response proto.Message) error {
	data, err := frame(request)
	if err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+method, bytes.NewReader(data))
	if err != nil {
		return err
	}
	post.Header = http.Header{"Content-Type": {contentType}, "Te": {"trailers"}}
	transport := &http.Transport{Protocols: unencryptedHTTP2(), DisableCompression: true, DisableKeepAlives: true}
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	reply, err := transport.RoundTrip(post)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	err = readMessage(reply.Body, response)
	// The trailers arrive with the end of the body. A reply without a message has the status among its headers.
	_, _ = io.CopyN(io.Discard, reply.Body, 1)
	field := func(name string) string { return cmp.Or(reply.Trailer.Get(name), reply.Header.Get(name)) }
	switch field("Grpc-Status") {
	case statusOK:
		return err
	case "":
		return cmp.Or(err, errors.New("a gRPC reply has no status"))
	}
	message, _ := url.PathUnescape(field("Grpc-Message"))
	return fmt.Errorf("%s answers with gRPC status %.8s: %.300q", socket, field("Grpc-Status"), message)
}

// Stream is the server's end of one call.
type Stream struct {
	request *http.Request
	reply   http.ResponseWriter
}

// Done is closed when the caller has gone.
func (s Stream) Done() <-chan struct{} { return s.request.Context().Done() }

// Receive reads the caller's message.
func (s Stream) Receive(message proto.Message) error { return readMessage(s.request.Body, message) }

// Send sends a message at once.
func (s Stream) Send(message proto.Message) error {
	data, err := frame(message)
	if err == nil {
		_, err = s.reply.Write(data)
	}
	return cmp.Or(err, http.NewResponseController(s.reply).Flush())
}

// Methods has a server's handlers by path. The caller gets the text of a handler's error.
type Methods map[string]func(Stream) error

// ServeHTTP implements [http.Handler].
func (m Methods) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	reply.Header().Set("Content-Type", contentType)
	reply.WriteHeader(http.StatusOK)
	status, message := statusOK, ""
	if handler := m[request.URL.Path]; handler == nil {
		status, message = statusUnimplemented, "holdfast does not implement "+request.URL.Path
	} else if err := handler(Stream{request, reply}); err != nil {
		status, message = statusUnknown, err.Error()
	}
	reply.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
	reply.Header().Set(http.TrailerPrefix+"Grpc-Message", url.PathEscape(message))
}

// Serve answers calls on a listener, until the returned function closes the listener and all its connections.
func (m Methods) Serve(listener net.Listener) (stop func()) {
	server := &http.Server{Handler: m, Protocols: unencryptedHTTP2(), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	return func() {
		_ = listener.Close() // The server may not know the listener yet.
		_ = server.Close()
	}
}
