package persist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// AsideSuffix ends the name of a file that [SetAside] has moved.
const AsideSuffix = ".damaged"

// asideLimit keeps a huge damaged file from filling the disk for good.
const asideLimit = 16 << 20

// WriteFile replaces the file at path, atomically and durably. Only the owner can read it.
// Two writers of one path must not run at once: they share a temporary name, so that a kill
// leaves at most one stray file, which the next write reuses.
func WriteFile(path string, data []byte) error {
	if err := replace(path, data, (*os.File).Sync); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteFileUnsynced is [WriteFile] without fsync. After a power cut the file may have its old content, or be empty.
func WriteFileUnsynced(path string, data []byte) error {
	return replace(path, data, func(*os.File) error { return nil })
}

func replace(path string, data []byte, sync func(*os.File) error) error {
	temporary := path + ".new"
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = sync(file)
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return err
}

// SyncDir makes the creations, renames and removals in a directory durable.
func SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// MkdirAll durably creates a directory and its missing parents.
func MkdirAll(dir string) error { return mkdirAllSynced(dir, 0o755) }

// MkdirPrivate is [MkdirAll] for a directory that is to be locked. Other users can reach its files
// by name, as far as their modes allow, but can never open the directory itself.
func MkdirPrivate(dir string) error { return mkdirAllSynced(dir, 0o755&^openToOthers) }

func mkdirAllSynced(dir string, mode fs.FileMode) error {
	dir = filepath.Clean(dir)
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, mode); err != nil {
		// Another process may have made it meanwhile.
		if info, statErr := os.Stat(dir); statErr != nil || !info.IsDir() {
			return err
		}
	}
	return SyncDir(parent)
}

// SetAside renames a damaged file to its name plus [AsideSuffix], replacing any file of that name, and
// truncates it to 16 MiB. A file that is absent is no error.
func SetAside(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	aside := path + AsideSuffix
	if err := os.RemoveAll(aside); err != nil {
		return err
	}
	if err := os.Rename(path, aside); err != nil {
		return err
	}
	if info.Mode().IsRegular() && info.Size() > asideLimit {
		return os.Truncate(aside, asideLimit)
	}
	return nil
}
