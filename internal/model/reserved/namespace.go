package reserved

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path/filepath"
)

// NamespacePath returns where the namespace of an app is pinned. Any ID gives a name in dir.
func NamespacePath(dir, id string) string {
	name := url.PathEscape(id)
	if name == "." || name == ".." || len(name) > 200 {
		name = fmt.Sprintf("%%%%%x", sha256.Sum256([]byte(id)))
	}
	return filepath.Join(dir, name)
}
