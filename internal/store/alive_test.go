package store

import (
	"errors"
	"os"
	"testing"
	"time"
)

func TestAServiceIsSilentOnlyAfterAnOldMark(t *testing.T) {
	d := Dirs{Runtime: t.TempDir()}
	if d.Silent(Nim) {
		t.Error("silent without any mark, as an earlier release is")
	}
	old := time.Unix(0, int64(SinceBoot()-2*LongestSilence))
	if err := errors.Join(d.MarkAlive(Nim), os.Chtimes(d.alivePath(Nim), old, old)); err != nil || !d.Silent(Nim) {
		t.Errorf("not silent after an old mark: %v", err)
	}
	if err := d.MarkAlive(Nim); err != nil || d.Silent(Nim) {
		t.Errorf("silent after a new mark: %v", err)
	}
}
