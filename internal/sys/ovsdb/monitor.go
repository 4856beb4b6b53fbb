package ovsdb

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// Monitor calls changed once it is connected, and after each change to these columns of these tables,
// until the connection or ctx ends. It returns an error only if it cannot connect.
func (c Client) Monitor(ctx context.Context, columns map[string][]string, changed func()) error {
	conn, err := Connect(ctx, string(c))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	requests := map[string]map[string][]string{}
	for table, names := range columns {
		requests[table] = map[string][]string{"columns": names}
	}
	if _, err = fmt.Fprintf(conn, `{"id":1,"method":"monitor","params":["Open_vSwitch",null,%s]}`, encode(requests)); err == nil {
		skipMessages(conn, changed)
	}
	return nil
}

// maxToken bounds one string of a message.
const maxToken = 16 * bounded.MiB

// skipMessages calls ended after each JSON message, until the stream ends or is invalid. It keeps
// no message in memory, as those have other programs' bridges and interfaces too.
func skipMessages(stream io.Reader, ended func()) {
	source := bounded.NewReader(stream, maxToken)
	for tokens, depth := json.NewDecoder(source), 0; ; source.Reset() {
		token, err := tokens.Token()
		switch {
		case err != nil:
			return
		case token == json.Delim('{'):
			depth++
		case token == json.Delim('}'):
			if depth--; depth == 0 {
				ended()
			}
		}
	}
}
