package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

// Docker tells a driver neither a container's name nor its aliases. They are read from Docker's API, but never within a call of Docker's:
// the API does not answer about a container until the container has started, nor at all while the daemon starts.

const (
	// nameTimeout bounds the whole lookup, which waits for a daemon that starts its containers at a boot.
	nameTimeout = 5 * time.Minute
	// nameAttempts is how often the API is asked, with pauses that double from firstNamePause.
	nameAttempts, firstNamePause = 8, 50 * time.Millisecond
)

var errNotJoined = errors.New("the daemon lists no container for the endpoint")

// shortID is an endpoint's name until its container's name is known.
func shortID(id string) string { return fmt.Sprintf("%.12s", id) }

// apiSocket returns the socket of the daemon whose plugin directory is dir, such as /run/docker.sock for /run/docker/plugins. It returns
// "" for a directory that is not named as Docker's is.
func apiSocket(dir string) string {
	if run, isDockers := strings.CutSuffix(filepath.Clean(dir), "/docker/plugins"); isDockers {
		return run + "/docker.sock"
	}
	return ""
}

// name gives an endpoint's attachment the name and the aliases of its container.
func (s *Server) name(e endpoint) {
	socket := apiSocket(s.dir)
	if socket == "" {
		return
	}
	ctx, cancel := context.WithTimeout(s.lifetime, nameTimeout)
	defer cancel()
	var name string
	var aliases []string
	err := errNotJoined
	for attempt := 0; attempt < nameAttempts && err != nil && ctx.Err() == nil; attempt++ {
		time.Sleep(firstNamePause << attempt)
		name, aliases, err = lookUp(ctx, socket, e.NetworkID, e.EndpointID)
	}
	if err == nil {
		// Given the interface eth0, attach.Name adds no interface to the name.
		name = attach.Name(container.Key{Container: e.EndpointID, Interface: "eth0"}, name)
		_, err = s.withdraw(ctx, e, func(r *container.Request) { r.Name, r.Aliases = name, aliases })
	}
	if err != nil && !errors.Is(err, errNotJoined) && s.lifetime.Err() == nil {
		s.log.Warnf("Docker's endpoint %s keeps its ID as its name: %v", shortID(e.EndpointID), err)
	}
}

// nameUnnamed takes up the lookups that an earlier process has not finished.
func (s *Server) nameUnnamed() {
	client := attach.Client{Dirs: s.dirs}
	attached, _ := client.Attachments()
	for id := range attached {
		if a := attached.Get(id); a.Handover && a.Boot == s.dirs.Boot() && a.Name == shortID(a.Container) {
			go s.name(endpoint{endpointCall: endpointCall{NetworkID: a.Network, EndpointID: a.Container}, client: new(client)})
		}
	}
}

// lookUp asks Docker's API for the name of the container that has an endpoint, and for its aliases on the endpoint's network.
func lookUp(ctx context.Context, socket, networkID, endpointID string) (name string, aliases []string, err error) {
	type settings struct {
		EndpointID string
		Aliases    []string
	}
	network, err := get[struct{ Containers map[string]settings }](ctx, socket, "/networks/"+networkID)
	for id, member := range network.Containers {
		// An endpoint that has not been joined yet is listed as "ep-" and its own ID.
		if member.EndpointID != endpointID || strings.HasPrefix(id, "ep-") {
			continue
		}
		found, err := get[struct {
			Name            string
			NetworkSettings struct{ Networks map[string]settings }
		}](ctx, socket, "/containers/"+url.PathEscape(id)+"/json")
		for _, on := range found.NetworkSettings.Networks {
			if on.EndpointID == endpointID {
				aliases = on.Aliases
			}
		}
		return strings.TrimPrefix(found.Name, "/"), aliases, err
	}
	if err == nil {
		err = errNotJoined
	}
	return "", nil, err
}

// get reads one object from Docker's API. It is zero if Docker has no such object.
func get[Object any](ctx context.Context, socket, path string) (object Object, err error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker"+path, nil)
	if err != nil {
		return object, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return object, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(bounded.NewReader(response.Body, maxMessage)).Decode(&object)
	case http.StatusNotFound:
	default:
		err = fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return object, err
}
