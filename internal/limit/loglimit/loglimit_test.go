package loglimit

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
)

func newLog() (*logrus.Logger, *bytes.Buffer) {
	log, written := logrus.New(), &bytes.Buffer{}
	log.SetOutput(written)
	log.SetFormatter(New(&logrus.TextFormatter{DisableTimestamp: true}))
	return log, written
}

func lines(written *bytes.Buffer) int { return bytes.Count(written.Bytes(), []byte("\n")) }

func TestAFloodCrowdsOutNoOtherLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, written := newLog()
		for i := range 20_000 {
			log.WithField("port", "eth0").Warnf("address 10.0.%d.%d is in use by %x", i/256, i%256, i)
		}
		if lines(written) != kindBurst {
			t.Errorf("%d lines are logged", lines(written))
		}
		written.Reset()
		log.WithField("port", "eth1").Warn("address 10.0.0.1 is in use by 1")
		log.WithField("port", "eth0").Warn("the carrier is lost")
		time.Sleep(time.Second)
		log.WithField("port", "eth0").Warn("address 10.0.0.1 is in use by 2")
		want := `level=warning msg="address 10.0.0.1 is in use by 1" lines_dropped=19900 port=eth1
level=warning msg="the carrier is lost" port=eth0
level=warning msg="address 10.0.0.1 is in use by 2" port=eth0
`
		if written.String() != want {
			t.Errorf("after the flood:\n%s", written)
		}
	})
}

func TestAllKindsTogetherAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, written := newLog()
		for i := range 2 * totalBurst {
			log.WithField("app", fmt.Sprint("app", i)).Error("it is wrong")
		}
		if lines(written) != totalBurst {
			t.Errorf("%d lines are logged", lines(written))
		}
	})
}

func TestALongMessageIsCut(t *testing.T) {
	log, written := newLog()
	if log.Warn(strings.Repeat("a", 1<<20)); written.Len() > maxMessage+100 || !strings.Contains(written.String(), "a…") {
		t.Errorf("the line has %d bytes", written.Len())
	}
}

func TestDebugLinesAreNotLimited(t *testing.T) {
	log, written := newLog()
	log.SetLevel(logrus.DebugLevel)
	for range 3 * kindBurst {
		log.Debug("a pass")
	}
	if lines(written) != 3*kindBurst {
		t.Errorf("%d lines are logged", lines(written))
	}
}
