package ledger

import (
	"errors"
	"maps"
	"testing"
)

func TestKeysKeepTheirStoredText(t *testing.T) {
	for text, key := range map[string]Key{
		"mtu on eth0":                 {Setting, "mtu", "eth0"},
		"ipv6/forwarding on all":      {Setting, "ipv6/forwarding", "all"},
		"up on eth0.100":              {Setting, "up", "eth0.100"},
		"192.0.2.1/24 on eth0":        {Address, "192.0.2.1/24", "eth0"},
		"2001:db8::1/64 on eth0":      {Address, "2001:db8::1/64", "eth0"},
		"slaac on eth0":               {Kind: SLAAC, Link: "eth0"},
		"namespace /run/netns/a on b": {Kind: Namespace, Name: "/run/netns/a on b"},
		"in OVS: hfv3":                {Kind: InOVS, Name: "hfv3"},
		"identity of eth0":            {Kind: identity, Name: "eth0"},
		"a later kind on eth0":        {Kind: unknown, Name: "a later kind on eth0"},
	} {
		if key.String() != text || parseKey(text) != key {
			t.Errorf("%#v is stored as %q, and %q is read as %#v", key, key, text, parseKey(text))
		}
	}
}

// identities has each link's identity by its name.
type identities map[string]string

func (links identities) Identity(name string) string { return links[name] }

func (links identities) NameOf(identity string) string {
	for name, other := range links {
		if other == identity {
			return name
		}
	}
	return ""
}

func TestEntriesFollowTheirLinks(t *testing.T) {
	type stored = map[string]string
	before := stored{"mtu on a": "1400", "identity of a": "1", "mtu on b": "9000", "identity of b": "2", "in OVS: a": ""}
	for name, c := range map[string]struct {
		links identities
		want  stored
	}{
		"no change": {identities{"a": "1", "b": "2"}, before},
		"a swap":    {identities{"a": "2", "b": "1"}, stored{"mtu on b": "1400", "identity of b": "1", "mtu on a": "9000", "identity of a": "2", "in OVS: a": ""}},
		"a rename to the name of a link that is gone": {identities{"b": "1"}, stored{"mtu on b": "1400", "identity of b": "1", "in OVS: a": ""}},
		"no links": {nil, stored{"mtu on a": "1400", "mtu on b": "9000", "in OVS: a": ""}},
	} {
		got := before
		l := New(before, func(entries stored) error { got = entries; return nil })
		l.Follow(c.links)
		if err := l.Store(); err != nil || !maps.Equal(got, c.want) {
			t.Errorf("after %s: %v, %v; want %v", name, got, err, c.want)
		}
	}
}

func TestFirstValueIsKeptAndStoredUntilTheDiskTakesIt(t *testing.T) {
	var writes []string
	diskErr := errors.New("the disk is full")
	l := New(nil, func(entries map[string]string) error {
		writes = append(writes, entries["mtu on a"])
		return diskErr
	})
	l.Note(Key{Setting, "mtu", "a"}, "1500")
	l.Note(Key{Setting, "mtu", "a"}, "9000")
	failed := l.Store()
	diskErr = nil
	if err := errors.Join(l.Store(), l.Store()); failed == nil || err != nil || len(writes) != 2 || writes[1] != "1500" {
		t.Errorf("the errors are %v and %v, and the writes %q", failed, err, writes)
	}
}
