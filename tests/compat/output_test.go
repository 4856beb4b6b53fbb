package compat

import (
	"go/ast"
	"go/types"
	"testing"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/holdfast-edge/holdfast/internal/testkit/promised"
)

// outputs says which command prints each type. Those that wait for the node, like apply, print the status.
var outputs = map[string]string{
	"status.Node": "status",
	"main.objectReport[config.Port, status.Port]":       "status PORT",
	"main.objectReport[config.Network, status.Network]": "status NETWORK",
	"main.objectReport[config.App, status.App]":         "status APP",
	"main.objectReport[config.Device, status.Device]":   "status DEVICE",

	"main.checkResult": "check", "[]demo.Result": "demo", "*doctor.Report": "doctor", "[]history.Entry": "history",
	"journal.Event": "events", "flowlog.Record": "flows", "*top.Model": "top",
	"explain.Plan": "plan", "explain.Trace": "trace", "main.versionReport": "version",
	"[]main.topicInfo": "pubsub list", "main.topicEvent": "pubsub watch",
	"map[string]json.RawMessage": "pubsub get TOPIC", "json.RawMessage": "pubsub get TOPIC KEY",
}

// printed returns the types that the commands print as JSON.
func printed(t *testing.T) (found []types.Type) {
	program := source(t)["cmd/holdfast"]
	generic := declared(t, "cmd/holdfast", "objectReport").Type()
	for name, instance := range program.TypesInfo.Instances {
		if name.Name == "report" {
			report, err := types.Instantiate(nil, generic, []types.Type{instance.TypeArgs.At(0), instance.TypeArgs.At(1)}, true)
			if found = append(found, report); err != nil {
				t.Fatal(err)
			}
		}
	}
	for expression := range program.TypesInfo.Types {
		call, _ := expression.(*ast.CallExpr)
		if call == nil {
			continue
		}
		if f := typeutil.StaticCallee(program.TypesInfo, call); f != nil && (f.Name() == "printJSON" || f.FullName() == "(*encoding/json.Encoder).Encode") {
			value := program.TypesInfo.TypeOf(call.Args[0])
			if name := shortName(value); name != "T" && name != "main.objectReport[W, O]" {
				found = append(found, value)
			}
		}
	}
	return found
}

func TestJSONOutputStays(t *testing.T) {
	var facts []string
	for _, value := range printed(t) {
		command, known := outputs[shortName(value)]
		if !known {
			t.Fatalf("a command prints %s; say which in outputs", shortName(value))
		}
		facts = append(facts, shapeOf(t, command+":", value).facts...)
	}
	promised.Check(t, "output.txt", facts)
}
