package compat

import (
	"go/ast"
	"go/constant"
	"go/types"
	"maps"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/testkit/manual"
	"github.com/holdfast-edge/holdfast/internal/testkit/promised"
)

func TestStatusCodesStayAndAreInTheManual(t *testing.T) {
	code, used := declared(t, "pkg/status", "Code").Type(), map[string]bool{}
	for _, p := range source(t) {
		for _, value := range p.TypesInfo.Types {
			if value.Value != nil && types.Identical(value.Type, code) && constant.StringVal(value.Value) != "" {
				used[constant.StringVal(value.Value)] = true
			}
		}
	}
	codes := slices.Sorted(maps.Keys(used))
	promised.Check(t, "codes.txt", codes)
	var listed []string
	for _, row := range manual.Rows(t, "docs/codes.md", "Code") {
		listed = append(listed, manual.Quoted(row[0])...)
	}
	for _, code := range slices.Concat(codes, listed) {
		if inManual := slices.Contains(listed, code); inManual != used[code] {
			t.Errorf("%s: in docs/codes.md: %t; in the program: %t", code, inManual, used[code])
		}
	}
}

func TestEveryConditionWithAReasonHasACode(t *testing.T) {
	condition := declared(t, "pkg/status", "Condition").Type()
	for dir, p := range source(t) {
		if within(dir, "zedagent/internal/report") { // Its conditions become EVE's errors, which have no code.
			continue
		}
		for expression, value := range p.TypesInfo.Types {
			literal, isLiteral := expression.(*ast.CompositeLit)
			if !isLiteral || !types.Identical(value.Type, condition) {
				continue
			}
			set := map[string]bool{}
			for _, field := range literal.Elts {
				set[types.ExprString(field.(*ast.KeyValueExpr).Key)] = true
			}
			if set["Reason"] && !set["Code"] {
				t.Errorf("%s: the condition has no code", p.Fset.Position(literal.Pos()))
			}
		}
	}
}
