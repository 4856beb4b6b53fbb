// Package persist keeps files whole on a machine that loses power without warning.
//
// It guarantees that:
//
//   - a file written by [WriteFile] holds all of its old content or all of its new content,
//     whenever the process is killed or the power is cut, and the new once the call has returned;
//   - a directory has at most one holder of its [Lock], and the lock ends with its process;
//   - only the directory's owner, or root, can hold that lock.
//
// It does not guard against a disk that returns other bytes than it was given.
// Callers keep checksums to detect that, and pass a file with a wrong checksum to [SetAside]. An error from the
// system, such as EIO or EMFILE, says nothing about a file's bytes and is no reason to set it aside.
package persist

import "fmt"

// Format is the version of everything that this build stores. It rises only for a change that an
// older build would misread; added fields do not raise it, because readers ignore unknown ones.
const Format = 1

// CheckFormat returns an error if this build cannot read data of the given format version.
func CheckFormat(version int) error {
	switch {
	case version < 1:
		return fmt.Errorf("format version %d does not exist", version)
	case version > Format:
		return &NewerFormatError{Version: version}
	}
	return nil
}

// NewerFormatError means that a later build stored the data. It is not damaged, and must be kept.
type NewerFormatError struct {
	Version int
}

func (e *NewerFormatError) Error() string {
	return fmt.Sprintf("stored in format %d by a newer release; this one reads format %d", e.Version, Format)
}
