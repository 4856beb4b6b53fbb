// Package e2e tests the real binary on the real kernel, in private namespaces.
package e2e

import (
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

const (
	// patience bounds every wait for something that must happen.
	patience = time.Minute
	// silence is how long something that must not happen is waited for.
	silence = 300 * time.Millisecond
)

func TestMain(m *testing.M) { harness.Main(m) }
