package bounded

import "strings"

// Text cuts a text that is longer than limit bytes, between characters, and marks the cut.
func Text(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
