package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
)

const (
	maxPluginOutput = bounded.MiB
	// busyRetries is for how many seconds a plugin that is being installed is tried again.
	busyRetries = 5
)

// pluginRunner is an [invoke.Exec] that limits how much of a plugin's output is read. The library's own has no limit.
type pluginRunner struct{ version.PluginDecoder }

func (*pluginRunner) FindInPath(plugin string, paths []string) (string, error) {
	return invoke.FindInPath(plugin, paths)
}

func (*pluginRunner) ExecPlugin(ctx context.Context, program string, config []byte, environment []string) ([]byte, error) {
	for try := 0; ; try++ {
		command := exec.CommandContext(ctx, program)
		command.Env, command.Stdin = environment, bytes.NewReader(config)
		stdout, stderr, err := bounded.Output(command, maxPluginOutput)
		switch {
		case err == nil:
			_, _ = os.Stderr.Write(stderr)
			return stdout, nil
		case errors.Is(err, syscall.ETXTBSY) && try < busyRetries:
			time.Sleep(time.Second)
		default:
			return nil, pluginError(err, stdout, stderr)
		}
	}
}

// pluginError is the error that a plugin has printed, or else what is known of its failure.
func pluginError(err error, stdout, stderr []byte) *types.Error {
	var printed types.Error
	if json.Unmarshal(stdout, &printed) == nil && printed != (types.Error{}) {
		return &printed
	}
	message := err.Error()
	if output := bytes.TrimSpace(append(stderr, stdout...)); len(output) > 0 {
		message += fmt.Sprintf("; it has printed %.300q", output)
	}
	return types.NewError(types.ErrUnknown, message, "")
}
