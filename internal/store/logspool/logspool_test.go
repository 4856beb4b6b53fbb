package logspool

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/store"
)

func newLog(dirs store.Dirs) (*logrus.Logger, *Formatter) {
	log, formatter := logrus.New(), NewFormatter(dirs, "nim", &logrus.TextFormatter{})
	log.SetOutput(io.Discard)
	log.SetFormatter(formatter)
	log.SetLevel(logrus.DebugLevel)
	return log, formatter
}

func linesOf(dirs store.Dirs, after uint64) (texts []string) {
	for _, stream := range Read(dirs, map[string]uint64{"nim": after}) {
		for _, line := range stream.Lines {
			if stream.Name == "nim" {
				texts = append(texts, fmt.Sprint(line.Number, " ", line.Text))
			}
		}
	}
	return texts
}

func TestNumbersContinueAcrossProcessesAndPastDamage(t *testing.T) {
	dirs := store.Dirs{Runtime: t.TempDir()}
	first, firstFormatter := newLog(dirs)
	first.WithFields(logrus.Fields{"service": "nim", "port": "wan", "reason": "no carrier"}).Info("pending")
	second, _ := newLog(dirs)
	second.Info("lost, as the first process has the stream")
	file, _ := os.OpenFile(filepath.Join(directory(dirs), "nim"+currentSuffix), os.O_WRONLY|os.O_APPEND, 0)
	_, _ = fmt.Fprint(file, "\n"+numberPrefix+`2,"time":"20`)
	_, _ = file.Close(), firstFormatter.normal.lock.Close()
	second.Info("started")
	if got, want := strings.Join(linesOf(dirs, 0), "|"), `1 pending port=wan reason="no carrier"|4 started`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := linesOf(dirs, 99); len(got) != 2 {
		t.Errorf("a stream that has begun again gives %q", got)
	}
}

func TestTheSpoolIsBoundedAndDebugLinesPushOutNoOthers(t *testing.T) {
	dirs := store.Dirs{Runtime: t.TempDir()}
	log, _ := newLog(dirs)
	log.Warn("kept")
	for range 300 {
		log.Debug(strings.Repeat("x", 10_000))
	}
	var size int64
	files, _ := os.ReadDir(directory(dirs))
	for _, file := range files {
		info, _ := file.Info()
		size += info.Size()
	}
	if got := linesOf(dirs, 0); len(got) != 1 || size > 2*int64(fileSize)+1000 || Count(dirs, nil) != 301 {
		t.Errorf("the spool has %d bytes and %q, and counts %d lines", size, got, Count(dirs, nil))
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("\n"+numberPrefix+`1,"level":"info","text":"a"}`+"\n"+numberPrefix+`3,"text":"b"}`), uint64(1))
	f.Fuzz(func(t *testing.T, data []byte, after uint64) {
		lines, last := parse(data, after)
		for _, line := range lines {
			if line.Number <= after || line.Number > last {
				t.Fatalf("line %d is not between %d and %d", line.Number, after, last)
			}
			after = line.Number
		}
	})
}
