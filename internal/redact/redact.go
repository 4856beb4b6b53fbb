// Package redact removes secrets from text that leaves the node.
package redact

import "github.com/holdfast-edge/holdfast/internal/lazyregexp"

// These patterns match the credentials and the query of a URL, which are the only places for a secret in a config.
var (
	credentials = lazyregexp.New(`://[^/\s"]*@`)
	query       = lazyregexp.New(`(://[^\s"?]*)\?[^\s"']*`)
)

// URLs replaces the credentials and the query of each URL in a text.
func URLs(text []byte) []byte {
	return query().ReplaceAll(credentials().ReplaceAll(text, []byte("://REDACTED@")), []byte("$1?REDACTED"))
}
