package flows

import (
	"encoding/json"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// datedSite is a site with the time from which its rules are in force.
type datedSite struct {
	*site.Site
	generation uint64
	from       time.Time
	logs       bool
	// byNumber is made at its first use, by the collector's goroutine.
	byNumber map[int]*member
}

// member is an interface of a site.
type member struct {
	*site.Interface
	// digest is zero until it has been worked out.
	digest uint64
}

// find returns the interface whose link has a number, or nil.
func (s *datedSite) find(number int) *member {
	if s.byNumber == nil {
		s.byNumber = map[int]*member{}
		for _, n := range s.Networks {
			for _, i := range n.Members {
				s.byNumber[i.Allocation.Number] = &member{Interface: i}
			}
		}
	}
	return s.byNumber[number]
}

// aclDigest returns a hash of the interface's rules.
func (m *member) aclDigest() uint64 {
	if m.digest == 0 {
		// Encoding cannot fail, as the rules have come from a store. The copy makes an empty list and no list the same.
		text, _ := json.Marshal(append([]config.Rule(nil), m.ACL...))
		m.digest = reserved.Hash(text) | 1
	}
	return m.digest
}

func endpointOf(i *site.Interface) flowlog.Endpoint {
	return flowlog.Endpoint{App: i.App.Name, AppID: i.App.ID, Interface: i.Index, Link: i.Allocation.Link(), Network: i.Net.Name, NetworkID: i.Net.ID}
}
