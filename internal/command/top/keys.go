package top

import "strings"

// press applies what the user has typed, and reports whether the user has asked to quit.
func (v *View) press(input string, m *Model) (quit bool) {
	for input != "" {
		var key string
		key, input = firstKey(input)
		page := max(v.heights(m).apps, 1)
		// The lists may have shrunk since the last key.
		v.scroll = min(v.scroll, v.maxScroll(m))
		switch key {
		case "q", "Q", "\x03":
			return true
		case "s":
			v.order, v.scroll = (v.order+1)%orders, 0
		case "j", "\x1b[B", "\x1bOB":
			v.scroll++
		case "k", "\x1b[A", "\x1bOA":
			v.scroll--
		case " ", "\x1b[6~":
			v.scroll += page
		case "b", "\x1b[5~":
			v.scroll -= page
		case "g", "\x1b[H", "\x1bOH", "\x1b[1~":
			v.scroll = 0
		case "G", "\x1b[F", "\x1bOF", "\x1b[4~":
			v.scroll = v.maxScroll(m)
		}
		v.scroll = max(min(v.scroll, v.maxScroll(m)), 0)
	}
	return false
}

// firstKey splits off one byte, or one escape sequence, so that the last letter of an unknown sequence is not taken for a key.
func firstKey(input string) (key, rest string) {
	if !strings.HasPrefix(input, "\x1b[") && !strings.HasPrefix(input, "\x1bO") {
		return input[:1], input[1:]
	}
	final := strings.IndexFunc(input[2:], func(r rune) bool { return r >= '@' })
	if final < 0 {
		return input, ""
	}
	return input[:final+3], input[final+3:]
}
