package config

import (
	"cmp"
	"errors"
	"fmt"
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
	// EntryIDs has an item for each interface of each app of an EdgeDevConfig, by the app's ID.
	EntryIDs map[string][]EntryIDs
}

// EntryIDs says from which entry of an EVE ACL each rule and each published port of an interface has been translated.
type EntryIDs struct {
	// Rules and Publish have an entry's id for each item of [Interface.ACL] and of [Interface.Publish].
	Rules, Publish []int32
	// Implicit counts the first rules, which come from no entry, as EVE allows their traffic without one.
	Implicit int
}

// fileReader holds the state of reading one file into a Document.
type fileReader struct {
	Document
	name string
	// fatal has the problems that make the whole file unusable, as it is then unclear which objects it means to keep.
	fatal []Problem
	// sources has each object's YAML node, in which the lines of problems are looked up.
	sources map[objectKey]*yaml.Node
}

// objectKey identifies an object. Its zero value stands for the whole file.
type objectKey struct {
	kind Kind
	id   string
}

// Read reads and validates holdfast's YAML or JSON, or an EVE EdgeDevConfig as protobuf or JSON.
// It returns an [*Error] if no part of the file can be used. The name is only for messages.
func Read(name string, source io.Reader) (*Document, error) {
	return read(name, source, (*fileReader).decode)
}

// ReadEVE is [Read] for what is known to be an EdgeDevConfig as protobuf.
func ReadEVE(name string, source io.Reader) (*Document, error) {
	return read(name, source, (*fileReader).readEVEBinary)
}

func read(name string, source io.Reader, decode func(*fileReader, []byte)) (*Document, error) {
	r := &fileReader{name: name, sources: map[objectKey]*yaml.Node{}}
	data, err := bounded.ReadAll(source, plaintext.MaxFileSize)
	if size, tooLarge := errors.AsType[bounded.SizeError](err); tooLarge {
		r.fatalf(0, "the file is past the limit of %s", size.Limit)
	} else if err != nil {
		r.fatalf(0, "%v", err)
	} else {
		decode(r, data)
	}
	if len(r.fatal) == 0 {
		r.fatal = exceededLimits(r.Config)
	}
	if len(r.fatal) > 0 || len(r.Problems) > maxProblems {
		return nil, r.fatalError()
	}
	r.Config.Ports = listFeatures(dropDuplicates(KindPort, r.Config.Ports))
	r.Config.Networks = listFeatures(dropDuplicates(KindNetwork, r.Config.Networks))
	r.Config.Apps = listFeatures(dropDuplicates(KindApp, r.Config.Apps))
	r.Config.Devices = listFeatures(dropDuplicates(KindDevice, r.Config.Devices))
	if r.Problems = appendProblem(r.Problems, validate(r.Config)...); len(r.Problems) > maxProblems {
		return nil, r.fatalError()
	}
	if len(r.Ignored) > maxProblems {
		r.Ignored[maxProblems] = Place{Line: r.Ignored[maxProblems].Line}.problem("more settings, which are not listed")
	}
	r.Problems = r.locate(r.Problems)
	r.Ignored = r.locate(r.Ignored)
	// These lists mean the same in any order.
	for _, n := range r.Config.Networks {
		slices.SortStableFunc(n.Routes, func(a, b Route) int { return a.To.Compare(b.To) })
		slices.SortFunc(n.Peers, netip.Addr.Compare)
	}
	for _, d := range r.Config.Devices {
		slices.SortStableFunc(d.VF, func(a, b VF) int { return cmp.Compare(a.Index, b.Index) })
	}
	return &r.Document, nil
}

// fatalError returns the error for a file of which no part can be used.
func (r *fileReader) fatalError() *Error {
	problems := appendProblem(r.fatal, r.Problems...)
	if len(problems) > maxProblems {
		more := Problem{Cause: fmt.Sprintf("that is the first error, and the file is past the limit of %d", maxProblems)}
		return &Error{File: r.name, Problems: append(r.locate(problems[:1]), more)}
	}
	return &Error{File: r.name, Problems: r.locate(problems)}
}

func (r *fileReader) fatalf(line int, format string, args ...any) {
	r.fatal = appendProblem(r.fatal, Place{Line: line}.problem(format, args...))
}

func (r *fileReader) decode(data []byte) {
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
		r.fatalf(root.Line, `a config is a set of keys that begins with "version: 1"`)
	case isEVE(root):
		r.readEVETree(root)
	default:
		if r.fatal = exceededTreeLimits(root); len(r.fatal) == 0 {
			r.readNative(root)
		}
	}
}

// addSource notes where an object is, and returns its place. A repeated ID is a problem.
func (r *fileReader) addSource(kind Kind, o Object, node *yaml.Node) Place {
	at := placeOf(kind, o)
	key := objectKey{kind, o.ID}
	if _, repeated := r.sources[key]; !repeated {
		r.sources[key] = node
		return at
	}
	problem := at.problem("another %s has the same id, %.130q", kind, o.ID)
	if problem.Other = (Place{Kind: kind, ID: o.ID}); node != nil {
		problem.Line = node.Line
	}
	r.Problems = appendProblem(r.Problems, problem)
	return at
}

// dropDuplicates keeps the first object of each ID, and marks it invalid if it has a duplicate.
func dropDuplicates[T any, P objectPointer[T]](kind Kind, objects []T) []T {
	kept := objects[:0]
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

// locate fills in the line of each problem, and sorts the problems by line.
func (r *fileReader) locate(problems []Problem) []Problem {
	for i := range problems {
		for _, at := range []*Place{&problems[i].Place, &problems[i].Other} {
			if node := r.sources[objectKey{at.Kind, at.ID}]; node != nil && at.Line == 0 && *at != (Place{}) {
				at.Line = lineOf(node, at.Field)
			}
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return problems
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
