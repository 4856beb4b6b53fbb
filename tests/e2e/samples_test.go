package e2e

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/internal/samples"
)

const storedSamples = "../samples/stored"

var sampleName = flag.String("sample", "", "the stored sample to make from its recipe")

func TestEachRecipeHasMadeItsSample(t *testing.T) {
	if *sampleName != "" {
		// Paths are stored, so they must say nothing of this machine. The mount is private to the test.
		const neutral = "/srv"
		if err := syscall.Mount("tmpfs", neutral, "tmpfs", 0, ""); err != nil {
			t.Fatal(err)
		}
		params := scenarioParams(config.Linux, []string{filepath.Join(storedSamples, *sampleName+".txtar")})
		params.WorkdirRoot = neutral
		t.Run("make", func(t *testing.T) { testscript.Run(t, params) })
	}
	recipes, _ := filepath.Glob(filepath.Join(storedSamples, "*.txtar"))
	for _, recipe := range recipes {
		if _, err := os.Stat(strings.TrimSuffix(recipe, ".txtar")); err != nil {
			t.Error(err)
		}
	}
}

func init() { commandSets = append(commandSets, addSampleCommands) }

func addSampleCommands(add func(string, int, command)) {
	add("save", 0, (*script).save)
	add("kept", 1, (*script).kept)
}

// save [FILE...] cuts the services off, and makes a sample of the node's stores and these files.
func (s *script) save(_ bool, files []string) {
	s.Stop(syscall.SIGKILL)
	sample := filepath.Join(storedSamples, s.ts.Name())
	s.ts.Check(os.Mkdir(sample, 0o755)) // One that exists is never made anew.
	s.ts.Check(os.CopyFS(filepath.Join(sample, "persist"), os.DirFS(s.Dirs.Persist)))
	for _, store := range s.Dirs.Stores() {
		if dir, volatile := strings.CutPrefix(store.Dir, s.Dirs.Runtime); volatile {
			if err := os.CopyFS(filepath.Join(sample, "run", dir), os.DirFS(store.Dir)); !errors.Is(err, fs.ErrNotExist) {
				s.ts.Check(err)
			}
		}
	}
	for _, file := range files {
		s.ts.Check(os.WriteFile(filepath.Join(sample, file), []byte(s.ts.ReadFile(file)), 0o644))
	}
}

// kept SAMPLE [PATTERN...] waits until the durable stores hold all that the sample's do, except
// where PUBLISHER/TOPIC/KEY.FIELD begins with a pattern.
func (s *script) kept(_ bool, args []string) {
	excused := regexp.MustCompile("^(" + strings.Join(append([]string{"$"}, args[1:]...), "|") + ")")
	stores := store.Dirs{Persist: filepath.Join(storedSamples, args[0], "persist")}.Stores()
	s.ts.Check(lab.Eventually(s.patient(), func() (err error) {
		for i, store := range s.Dirs.Stores() {
			if !store.Durable {
				continue
			}
			was, wasErr := samples.Read(stores[i].Store)
			is, isErr := samples.Read(store.Store)
			err = errors.Join(err, wasErr, isErr)
			for topic, values := range was {
				for key, value := range values {
					for _, lost := range samples.Lost(store.Publisher+"/"+topic+"/"+key, value, is[topic][key]) {
						if !excused.MatchString(lost) {
							err = errors.Join(err, errors.New(lost))
						}
					}
				}
			}
		}
		return err
	}))
}
