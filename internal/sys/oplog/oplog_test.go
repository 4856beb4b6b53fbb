package oplog_test

import (
	"errors"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

func logAt(level logrus.Level) *test.Hook {
	log, lines := test.NewNullLogger()
	log.SetLevel(level)
	oplog.SendTo(logrus.NewEntry(log))
	return lines
}

func TestFailedStepIsNamedAtEveryLevelAndLoggedOnlyAtDebug(t *testing.T) {
	for level, wantLines := range map[logrus.Level]int{logrus.InfoLevel: 0, logrus.DebugLevel: 1} {
		lines := logAt(level)
		err := oplog.Step(unix.EPERM, func() string { return "set master of hfv3" })
		if !errors.Is(err, unix.EPERM) || err.Error() != "set master of hfv3: operation not permitted" {
			t.Errorf("at %s the error is %v", level, err)
		}
		if len(lines.Entries) != wantLines {
			t.Fatalf("at %s the log has %v", level, lines.Entries)
		}
		if line := lines.LastEntry(); line != nil && (line.Message != "set master of hfv3" || line.Data[logrus.ErrorKey] == nil) {
			t.Errorf("the line is %q with %v", line.Message, line.Data)
		}
	}
}

func TestLogThatIsOffAllocatesNothing(t *testing.T) {
	logAt(logrus.InfoLevel)
	key := reconcile.Key{Kind: "link", Name: t.Name()}
	if allocations := testing.AllocsPerRun(100, func() {
		_ = oplog.Step(nil, func() string { return "delete link " + key.Name })
		oplog.Item("create", key, nil)
	}); allocations != 0 {
		t.Errorf("a step allocates %v times", allocations)
	}
}
