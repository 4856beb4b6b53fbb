package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) {
		add("send-parts", 1, (*script).sendParts)
		add("reported", 2, (*script).reported)
	})
}

// send-parts PART... [OPTION=VALUE...] is "send" for the EVE config that the files PART.json make together.
func (s *script) sendParts(negated bool, args []string) {
	var whole eveapi.EdgeDevConfig
	sendArgs := []string{"parts.pb"}
	for _, arg := range args {
		if strings.Contains(arg, "=") {
			sendArgs = append(sendArgs, arg)
			continue
		}
		var part eveapi.EdgeDevConfig
		s.ts.Check(protojson.Unmarshal([]byte(s.ts.ReadFile(arg+".json")), &part))
		proto.Merge(&whole, &part)
	}
	encoded, err := proto.Marshal(&whole)
	s.ts.Check(err)
	s.ts.Check(os.WriteFile(s.ts.MkAbs(sendArgs[0]), encoded, 0o600))
	s.send(negated, sendArgs)
}

// reported ID [!]PATH=VALUE... waits until one message has all of these fields, and none of those
// with "!". It is the last on a network or app, on the "device", or the "metrics". A field is
// written like network[0].IPAddrs[0]=10.1.0.2, and * stands for any text.
func (s *script) reported(_ bool, args []string) {
	var fields []string
	err := lab.Eventually(s.patient(), func() error {
		fields = fieldsOf(s.lastReport(args[0]))
		for _, arg := range args[1:] {
			field, unwanted := strings.CutPrefix(arg, "!")
			pattern := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(field), `\*`, ".*") + "$")
			if len(fields) == 0 || slices.ContainsFunc(fields, pattern.MatchString) == unwanted {
				time.Sleep(20 * time.Millisecond) // Formatting all of it is slow.
				return fmt.Errorf("the last report on %s does not have %s", args[0], arg)
			}
		}
		return nil
	})
	fmt.Fprintln(s.ts.Stdout(), strings.Join(fields, "\n"))
	s.ts.Check(err)
}

func (s *script) lastReport(id string) proto.Message {
	switch heard := s.controller.Heard(false); {
	case id == "metrics":
		return heard.Metrics
	case id == "device":
		return heard.Infos[""].GetDinfo()
	case heard.Infos[id].GetAinfo() != nil:
		return heard.Infos[id].GetAinfo()
	default:
		return heard.Infos[id].GetNiinfo()
	}
}

// fieldsOf has a line PATH=VALUE for each scalar that is set.
func fieldsOf(message proto.Message) (lines []string) {
	_ = protorange.Options{Stable: true}.Range(message.ProtoReflect(), func(at protopath.Values) error {
		last := at.Index(-1)
		text := last.Value.String()
		switch value := last.Value.Interface().(type) {
		case protoreflect.Message, protoreflect.List, protoreflect.Map:
			return nil
		case protoreflect.EnumNumber:
			if field := last.Step.FieldDescriptor(); field != nil && field.Enum().Values().ByNumber(value) != nil {
				text = string(field.Enum().Values().ByNumber(value).Name())
			}
		}
		lines = append(lines, strings.TrimPrefix(at.Path[1:].String(), ".")+"="+text)
		return nil
	}, nil)
	return lines
}
