package pubsub

import "testing"

func TestLinesMeanTheSameWithAndWithoutTheDecoder(t *testing.T) {
	for line, want := range map[string][3]string{
		`{"topic":"t","key":"k","value":{"key":"x"}}`: {"t", "k", `{"key":"x"}`},
		`{"topic":"t","key":"k"}`:                     {"t", "k", ""},
		`{"topic":"t","key":"a\"b\u003c","value":1}`:  {"t", `a"b<`, "1"},
		`{"topic":"t","key":"k","later":2,"value":1}`: {"t", "k", "1"},
		`{"key":"k","topic":"t","later":2}`:           {"t", "k", ""},
	} {
		r, err := parseRecord([]byte(line + "\n"))
		if got := [3]string{string(r.topic), string(r.key), string(r.value)}; err != nil || got != want || (r.value == nil) != (want[2] == "") {
			t.Errorf("%s gives %q, %v", line, got, err)
		}
	}
	for line, valid := range map[string]bool{
		`{"commit":7,"by":"A","crc":9}`:           true,
		`{"commit":7,"by":"\u0041","crc":9}`:      true,
		`{"commit":7,"by":"A","later":1,"crc":9}`: true,
		`{"commit":07,"by":"A","crc":9}`:          false,
		`{"commit":7,"by":"A","crc":4294967305}`:  false,
		`{"commit":7,"by":"A","crc":9}}`:          false,
		`{"commit":`:                              false,
	} {
		if got, ok := decodeCommitLine([]byte(line + "\n")); ok != valid || valid && got != (commitLine{7, "A", 9}) {
			t.Errorf("%s gives %v, %v", line, got, ok)
		}
	}
}
