package main

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/internal/testkit/promised"
)

func TestCommandsAndFlagsStay(t *testing.T) {
	root := new(cli).root()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	promised.Check(t, "../../tests/compat/commands.txt", append(promisesOf(root),
		fmt.Sprint("exit status failed = ", exitFailed), fmt.Sprint("exit status invalid = ", exitInvalid)))
}

func promisesOf(command *cobra.Command) (facts []string) {
	state := func(format string, args ...any) {
		facts = append(facts, command.CommandPath()+" "+fmt.Sprintf(format, args...))
	}
	word := cmp.Or(append(slices.Clone(command.ValidArgs), "word")...)
	for n := range 4 {
		if command.Runnable() && command.ValidateArgs(slices.Repeat([]string{word}, n)) == nil {
			state("takes %s", count(n, "argument"))
		}
	}
	for _, argument := range command.ValidArgs {
		state("takes %s", argument)
	}
	for _, alias := range command.Aliases {
		state("is also %s", alias)
	}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if state("--%s %s, default %q", flag.Name, flag.Value.Type(), flag.DefValue); flag.Shorthand != "" {
			state("--%s is also -%s", flag.Name, flag.Shorthand)
		}
		if command.PersistentFlags().Lookup(flag.Name) != nil {
			state("--%s is for every command", flag.Name)
		}
		for _, variable := range flag.Annotations[environmentAnnotation] {
			state("--%s is also $%s", flag.Name, variable)
		}
	})
	for _, sub := range command.Commands() {
		facts = append(facts, promisesOf(sub)...)
	}
	return facts
}
