// Package ovsdb is holdfast's only client of Open vSwitch's database. It speaks RFC 7047 itself, and
// needs none of OVS's programs. Every request has a time limit, and every answer a size limit.
package ovsdb

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

// requestTimeout bounds one transaction, unless its context has a deadline.
const requestTimeout = 20 * time.Second

// maxAnswerSize bounds all that the server sends for one transaction.
const maxAnswerSize = 64 * bounded.MiB

// RunDir is where OVS has its sockets.
func RunDir() string { return cmp.Or(os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch") }

// Connect dials an address of the form unix:PATH or tcp:HOST:PORT.
func Connect(ctx context.Context, address string) (net.Conn, error) {
	network, target, _ := strings.Cut(address, ":")
	if network == "unix" {
		// Go through /proc, as the full path may be too long for a socket address.
		dir, err := os.Open(filepath.Dir(target))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", address, errors.Unwrap(err))
		}
		defer dir.Close()
		target = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(target))
	}
	conn, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, network, target)
	if cause := errors.Unwrap(err); cause != nil {
		err = fmt.Errorf("%s: %w", address, cause)
	}
	return conn, err
}

// Client is the database at an address. It connects for each transaction, so it needs no closing.
type Client string

// Operation is one step of a transaction.
type Operation struct {
	Op        string          `json:"op"`
	Table     string          `json:"table"`
	Where     []Clause        `json:"where,omitzero"`
	Columns   []string        `json:"columns,omitempty"`
	Mutations []Clause        `json:"mutations,omitempty"`
	Row       json.RawMessage `json:"row,omitempty"`
	Name      string          `json:"uuid-name,omitempty"`
	Until     string          `json:"until,omitempty"`
	Rows      json.RawMessage `json:"rows,omitempty"`
	// Timeout is in milliseconds.
	Timeout int64 `json:"timeout,omitempty"`

	read func(rows []byte) error
}

// Clause is a condition or a mutation.
type Clause [3]json.RawMessage

func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // Rows hold only texts, numbers and this package's types.
	return data
}

// NewClause returns a condition for a verb such as "==", or a mutation for one such as "insert".
func NewClause[T any](column, verb string, value T) Clause {
	return Clause{encode(column), encode(verb), encode(value)}
}

// Select reads the rows that meet all conditions.
func Select[Row any](table string, into *[]Row, columns []string, where ...Clause) Operation {
	return Operation{
		Op: "select", Table: table, Columns: columns, Where: append([]Clause{}, where...),
		read: func(rows []byte) error { return json.Unmarshal(rows, into) },
	}
}

// Insert adds a row, to which the rest of the transaction can refer by [Named].
func Insert[Row any](table, name string, row Row) Operation {
	return Operation{Op: "insert", Table: table, Name: name, Row: encode(row)}
}

// AllRows is a condition that every row meets.
var AllRows = NewClause("_uuid", "!=", UUID{"uuid", "00000000-0000-0000-0000-000000000000"})

// Update sets the columns that row has, in the rows that meet a condition.
func Update[Row any](table string, where Clause, row Row) Operation {
	return Operation{Op: "update", Table: table, Where: []Clause{where}, Row: encode(row)}
}

// Mutate changes the rows that meet a condition, which may be none.
func Mutate(table string, where Clause, mutations ...Clause) Operation {
	return Operation{Op: "mutate", Table: table, Where: []Clause{where}, Mutations: mutations}
}

// SetKey sets one key of a column that is a map, and leaves its other keys as they are.
func SetKey(table string, where Clause, column, key, value string) Operation {
	return Mutate(table, where, NewClause(column, "delete", Set[string]{key}), NewClause(column, "insert", Map{key: value}))
}

// WaitWhileEmpty delays a transaction while the one row that meets the condition has nothing in a
// column. After the timeout, the transaction is refused with [TimedOut].
func WaitWhileEmpty(table, column string, where Clause, timeout time.Duration) Operation {
	return waitWhile(table, column, where, []map[string]Set[int]{{column: nil}}, timeout)
}

func waitWhile(table, column string, where Clause, rows []map[string]Set[int], timeout time.Duration) Operation {
	return Operation{
		Op: "wait", Table: table, Where: []Clause{where}, Columns: []string{column}, Until: "!=",
		Rows: encode(rows), Timeout: max(min(timeout, requestTimeout/2).Milliseconds(), 1),
	}
}

// Two kinds of [Refusal].
const (
	// TimedOut means that a wait operation has reached its timeout.
	TimedOut = "timed out"
	// ConstraintViolation is returned for a duplicate name, among other things.
	ConstraintViolation = "constraint violation"
)

// Refusal is the server's error for a transaction that has changed nothing. After any other error
// the transaction may or may not have been committed.
type Refusal struct {
	Kind    string `json:"error"`
	Details string `json:"details"`
}

var uuidPattern = lazyregexp.New(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Error leaves out the UUIDs of rows. An inserted row gets a new UUID at each try, and an error text
// that changes would cause a rewrite of the status, which is on flash.
func (r Refusal) Error() string {
	return fmt.Sprintf("OVSDB refuses: %.100s: %.300s", r.Kind, uuidPattern().ReplaceAllString(r.Details, "…"))
}

type reply struct {
	// Method is set if the message is a request from the server, and not a reply.
	Method string
	Error  *json.RawMessage
	Result []struct {
		Refusal
		Rows json.RawMessage
	}
}

// Transact commits all of the operations, or none.
func (c Client) Transact(ctx context.Context, operations ...Operation) error {
	answer, err := c.roundTrip(ctx, operations)
	if err != nil {
		return fmt.Errorf("ovsdb-server does not answer: %w", err)
	}
	if answer.Error != nil {
		return Refusal{"bad request", string(*answer.Error)}
	}
	// A commit that fails adds a result of its own.
	for _, result := range answer.Result {
		if result.Kind != "" {
			return result.Refusal
		}
	}
	if len(answer.Result) != len(operations) {
		return fmt.Errorf("%s is not an OVSDB server", c)
	}
	for i, operation := range operations {
		if operation.read != nil {
			err = errors.Join(err, operation.read(answer.Result[i].Rows))
		}
	}
	return err
}

// Reconfigure is [Client.Transact], but returns only once ovs-vswitchd has applied the change.
func (c Client) Reconfigure(ctx context.Context, operations ...Operation) error {
	const root = "Open_vSwitch"
	var rows []struct {
		Next int64 `json:"next_cfg"`
	}
	err := c.Transact(ctx, append(operations, Mutate(root, AllRows, NewClause("next_cfg", "+=", 1)), Select(root, &rows, []string{"next_cfg"}))...)
	if err != nil || len(rows) == 0 {
		return err
	}
	// ovs-vswitchd copies next_cfg to cur_cfg when it is done. Until then, no row meets the condition.
	applied := waitWhile(root, "cur_cfg", NewClause("cur_cfg", ">=", rows[0].Next), []map[string]Set[int]{}, requestTimeout)
	for {
		err := c.Transact(ctx, applied)
		refusal, _ := errors.AsType[Refusal](err)
		timedOut := refusal.Kind == TimedOut || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
		if deadline, set := ctx.Deadline(); timedOut && set && !time.Now().Before(deadline) {
			return errors.New("ovs-vswitchd has not applied the change in time")
		} else if refusal.Kind != TimedOut {
			return err
		}
	}
}

func (c Client) roundTrip(ctx context.Context, operations []Operation) (reply, error) {
	conn, err := Connect(ctx, string(c))
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	if _, limited := ctx.Deadline(); !limited {
		_ = conn.SetDeadline(time.Now().Add(requestTimeout))
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	_, err = fmt.Fprintf(conn, `{"id":1,"method":"transact","params":["Open_vSwitch",%s}`, encode(operations)[1:])
	for messages := json.NewDecoder(bounded.NewReader(conn, maxAnswerSize)); err == nil; {
		var answer reply
		if err = messages.Decode(&answer); err == nil && answer.Method == "" {
			return answer, nil
		}
	}
	return reply{}, fmt.Errorf("%s: %w", c, err)
}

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
// no message in memory, as the messages describe other programs' bridges and interfaces too.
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
