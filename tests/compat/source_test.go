// Package compat holds the code to what releases have offered and stored. Its text files are the records.
package compat

import (
	"errors"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/holdfast-edge/holdfast/"

var load = sync.OnceValues(func() (map[string]*packages.Package, error) {
	// The cache of test results notices a new file only in a directory that the test has listed.
	err := filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if (path == "../../.git" || path == "../../bin") && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
	mode := packages.NeedName | packages.NeedImports | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo
	loaded, loadErr := packages.Load(&packages.Config{Mode: mode}, module+"...")
	byDir := map[string]*packages.Package{}
	for _, p := range loaded {
		byDir[strings.TrimPrefix(p.PkgPath, module)] = p
		for _, problem := range p.Errors {
			err = errors.Join(err, problem)
		}
	}
	return byDir, errors.Join(err, loadErr)
})

// source returns the module's packages, without their tests, by directory.
func source(t *testing.T) map[string]*packages.Package {
	t.Helper()
	byDir, err := load()
	if err != nil {
		t.Fatal(err)
	}
	return byDir
}

func declared(t *testing.T, dir, name string) types.Object {
	t.Helper()
	if p := source(t)[dir]; p != nil && p.Types.Scope().Lookup(name) != nil {
		return p.Types.Scope().Lookup(name)
	}
	t.Fatalf("%s has no %s", dir, name)
	return nil
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }
