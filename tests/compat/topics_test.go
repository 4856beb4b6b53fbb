package compat

import (
	"go/ast"
	"go/constant"
	"go/types"
	"strings"
	"testing"
)

func isTopic(t types.Type) bool { return t != nil && strings.HasPrefix(shortName(t), "pubsub.Topic[") }

// A topic whose name is spelt out in a service is private to it. Go keeps others from importing that
// constant, and this test keeps them from spelling the name too, or from opening the service's durable store.
func TestServicesReadOnlyDeclaredTopics(t *testing.T) {
	spelt := map[string]string{}
	for dir, p := range source(t) {
		service := serviceOf(dir)
		if service == "" {
			continue
		}
		for name, object := range p.TypesInfo.Uses {
			if f, ok := object.(*types.Func); ok && (f.FullName() == "("+module+"internal/store.Dirs).State" || f.FullName() == "("+module+"internal/store.Dirs).Stores") {
				t.Errorf("%s: a service has its own store in Service.State, and reads another's with Dirs.SharedState", p.Fset.Position(name.Pos()))
			}
		}
		for expression, value := range p.TypesInfo.Types {
			if call, ok := expression.(*ast.CallExpr); ok && isTopic(value.Type) && p.TypesInfo.Types[call.Fun].IsType() {
				t.Errorf("%s: a topic must be declared as a constant", p.Fset.Position(call.Pos()))
			}
			if _, literal := expression.(*ast.BasicLit); !literal || !isTopic(value.Type) {
				continue
			}
			name := constant.StringVal(value.Value)
			if other := spelt[name]; other != "" && other != service {
				t.Errorf("%s and %s both name topic %s; declare it in internal/store", service, other, name)
			}
			spelt[name] = service
		}
	}
	if spelt["leases"] != "nim" {
		t.Errorf("the test does not see the private topics: %v", spelt)
	}
}
