package config

import (
	"cmp"
	"errors"
	"io"
	"net/netip"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
)

// Document is a config as read from a file.
type Document struct {
	Config Config
	// Problems lists what is wrong with single objects, in the order of the file. A node can
	// still apply the rest.
	Problems []Problem
	// Ignored lists the settings that have no effect on holdfast.
	Ignored []Problem
	// EVE is an EdgeDevConfig as protobuf, in whatever form it was read. It is nil for holdfast's own format.
	EVE []byte
}

// reading is a document in the making.
type reading struct {
	Document
	name string
	// fatal problems leave in doubt which objects the file means to keep.
	fatal []Problem
	// sources has the text of each object.
	sources map[Place]*yaml.Node
}

// Read reads and validates holdfast's YAML or JSON, or an EVE EdgeDevConfig as protobuf or JSON.
// It returns an [*Error] if no part of the file can be used. The name is only for messages.
func Read(name string, source io.Reader) (*Document, error) {
	return read(name, source, (*reading).decode)
}

// ReadEVE is [Read] for what is known to be an EdgeDevConfig as protobuf.
func ReadEVE(name string, source io.Reader) (*Document, error) {
	return read(name, source, (*reading).readEVEBinary)
}

func read(name string, source io.Reader, decode func(*reading, []byte)) (*Document, error) {
	r := &reading{name: name, sources: map[Place]*yaml.Node{}}
	data, err := bounded.ReadAll(source, plaintext.MaxFileSize)
	if size, tooLarge := errors.AsType[bounded.SizeError](err); tooLarge {
		r.refuse(0, "the file is past the limit of %s", size.Limit)
	} else if err != nil {
		r.refuse(0, "%v", err)
	} else {
		decode(r, data)
	}
	if len(r.fatal) == 0 {
		r.fatal = pastLimits(r.Config)
	}
	if len(r.fatal) > 0 || len(r.Problems) > maxProblems {
		return nil, r.refusal(name)
	}
	r.Config.Ports = listFeatures(dropRepeats(KindPort, r.Config.Ports))
	r.Config.Networks = listFeatures(dropRepeats(KindNetwork, r.Config.Networks))
	r.Config.Apps = listFeatures(dropRepeats(KindApp, r.Config.Apps))
	r.Config.Devices = listFeatures(dropRepeats(KindDevice, r.Config.Devices))
	if r.Problems = appendProblem(r.Problems, validate(r.Config)...); len(r.Problems) > maxProblems {
		return nil, r.refusal(name)
	}
	if len(r.Ignored) > maxProblems {
		r.Ignored[maxProblems] = Place{Line: r.Ignored[maxProblems].Line}.problem("more settings, which are not listed")
	}
	r.Problems = r.locate(r.Problems)
	r.Ignored = r.locate(r.Ignored)
	for _, n := range r.Config.Networks {
		sortRoutes(n.Routes)
		slices.SortFunc(n.Peers, netip.Addr.Compare)
	}
	for _, d := range r.Config.Devices {
		sortVFs(d.VF)
	}
	return &r.Document, nil
}

// refusal is the error for a file of which no part can be used.
func (r *reading) refusal(name string) *Error {
	problems := appendProblem(r.fatal, r.Problems...)
	if len(problems) > maxProblems {
		return &Error{File: name, Problems: tooManyProblems(r.locate(problems[:1])[0])}
	}
	return &Error{File: name, Problems: r.locate(problems)}
}

func (r *reading) refuse(line int, format string, args ...any) {
	r.fatal = appendProblem(r.fatal, Place{Line: line}.problem(format, args...))
}

func (r *reading) decode(data []byte) {
	text, isText := plaintext.Decode(data)
	if !isText {
		r.readEVEBinary(data)
		return
	}
	root, problem := parseTree(r.name, text)
	switch {
	case problem != nil:
		r.fatal = append(r.fatal, *problem)
	case root.Kind != yaml.MappingNode:
		r.refuse(root.Line, `a config is a set of keys that begins with "version: 1"`)
	case isEVE(root):
		r.readEVETree(root)
	default:
		if r.fatal = treePastLimits(root); len(r.fatal) == 0 {
			r.readNative(root)
		}
	}
}

// addSource notes where an object is, and returns its place. A repeated ID is a problem.
func (r *reading) addSource(kind Kind, o Object, node *yaml.Node) Place {
	at := placeOf(kind, o)
	key := Place{Kind: kind, ID: o.ID}
	if _, repeated := r.sources[key]; !repeated {
		r.sources[key] = node
		return at
	}
	problem := at.problem("another %s has the same id, %.130q", kind, o.ID)
	if problem.Other = key; node != nil {
		problem.Line = node.Line
	}
	r.Problems = appendProblem(r.Problems, problem)
	return at
}

// dropRepeats keeps the first object of each ID. One that had a twin is invalid.
func dropRepeats[T any, P objectPointer[T]](kind Kind, objects []T) []T {
	var kept []T
	index := make(map[string]int, len(objects))
	for i := range objects {
		id := P(&objects[i]).object().ID
		if first, repeated := index[id]; repeated {
			P(&kept[first]).object().Invalid = "another " + string(kind) + " has the same id"
			continue
		}
		index[id] = len(kept)
		kept = append(kept, objects[i])
	}
	return kept
}

// locate gives problems their lines, and sorts them by that.
func (r *reading) locate(problems []Problem) []Problem {
	for i := range problems {
		for _, at := range []*Place{&problems[i].Place, &problems[i].Other} {
			if node := r.sources[Place{Kind: at.Kind, ID: at.ID}]; node != nil && at.Line == 0 && *at != (Place{}) {
				at.Line = lineOf(node, at.Field)
			}
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return problems
}

// invalidSince sums up the problems found since there were count of them.
func (r *reading) invalidSince(count int) string {
	if len(r.Problems) == count {
		return ""
	}
	return r.Problems[count].Reason()
}

// ReadValid is [Read] for a file in which any problem is an error.
func ReadValid(name string, source io.Reader) (Config, error) {
	document, err := Read(name, source)
	if err != nil {
		return Config{}, err
	}
	if len(document.Problems) > 0 {
		return Config{}, &Error{File: name, Problems: document.Problems}
	}
	return document.Config, nil
}
