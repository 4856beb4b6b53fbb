package compat

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/testkit/promised"
)

func TestGoAPIStays(t *testing.T) {
	var facts []string
	for dir, p := range source(t) {
		if isInternal(dir) || p.Name == "main" {
			continue
		}
		a := api{p.Types, func(format string, args ...any) { facts = append(facts, dir+": "+fmt.Sprintf(format, args...)) }}
		for _, name := range p.Types.Scope().Names() {
			if object := p.Types.Scope().Lookup(name); object.Exported() {
				a.object(object)
			}
		}
	}
	for _, fact := range facts {
		if strings.Contains(fact, "internal/") {
			t.Fatalf("no other module can name this type: %s", fact)
		}
	}
	// No more types are promised to be comparable, as such a type can never get a slice or a map.
	recorded := string(readFile(t, "api.txt"))
	promised.Check(t, "api.txt", slices.DeleteFunc(facts, func(fact string) bool {
		return strings.HasSuffix(fact, " is comparable") && !strings.Contains(recorded, fact)
	}))
}

// api states what one package exports.
type api struct {
	*types.Package
	state func(format string, args ...any)
}

func (a api) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		// The format is there to rise.
		if a.state("const %s %s", o.Name(), a.text(o.Type())); a.Name()+"."+o.Name() != "persist.Format" {
			a.state("const %s = %s", o.Name(), o.Val().ExactString())
		}
	case *types.Var:
		a.state("var %s %s", o.Name(), a.text(o.Type()))
	case *types.Func:
		a.state("func %s%s", o.Name(), strings.TrimPrefix(a.text(o.Type()), "func"))
	case *types.TypeName:
		a.declaration(o.Name(), types.Unalias(o.Type()))
	}
}

func (a api) declaration(name string, t types.Type) {
	if named, ok := t.(*types.Named); ok {
		name += a.parameters(named.TypeParams())
	}
	switch u := t.Underlying().(type) {
	case *types.Struct:
		opaque := slices.ContainsFunc(slices.Collect(u.Fields()), func(field *types.Var) bool { return !field.Exported() })
		if a.state("type %s struct", name); types.Comparable(t) && !opaque {
			a.state("type %s is comparable", name)
		}
		for field := range u.Fields() {
			if field.Exported() {
				a.state("type %s, field %s %s", name, field.Name(), a.text(field.Type()))
			}
			if field.Exported() && field.Embedded() {
				a.state("type %s embeds %s", name, field.Name())
			}
		}
	case *types.Interface:
		// These share a line, as one more breaks whoever implements the interface.
		var names []string
		for method := range u.Methods() {
			names = append(names, method.Name())
		}
		a.state("type %s interface { %s }", name, strings.Join(names, "; "))
	default:
		a.state("type %s %s", name, a.text(u))
	}
	onValue := types.NewMethodSet(t)
	for receiver, methods := range map[string]*types.MethodSet{name: onValue, "*" + name: types.NewMethodSet(types.NewPointer(t))} {
		for method := range methods.Methods() {
			if m := method.Obj(); m.Exported() && (methods == onValue || onValue.Lookup(m.Pkg(), m.Name()) == nil) {
				a.state("func (%s) %s%s", receiver, m.Name(), strings.TrimPrefix(a.text(m.Type()), "func"))
			}
		}
	}
}

// text leaves out the names of a function's parameters, which no caller depends on.
func (a api) text(t types.Type) string {
	f, isFunc := t.(*types.Signature)
	if !isFunc {
		return strings.ReplaceAll(types.TypeString(t, types.RelativeTo(a.Package)), module, "")
	}
	list := func(tuple *types.Tuple, variadic bool) string {
		var texts []string
		for v := range tuple.Variables() {
			texts = append(texts, a.text(v.Type()))
		}
		if last := len(texts) - 1; variadic {
			texts[last] = "..." + strings.TrimPrefix(texts[last], "[]")
		}
		return "(" + strings.Join(texts, ", ") + ")"
	}
	return strings.TrimSuffix("func"+a.parameters(f.TypeParams())+list(f.Params(), f.Variadic())+" "+list(f.Results(), false), " ()")
}

func (a api) parameters(list *types.TypeParamList) string {
	var texts []string
	for p := range list.TypeParams() {
		texts = append(texts, p.Obj().Name()+" "+a.text(p.Constraint()))
	}
	if texts == nil {
		return ""
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
