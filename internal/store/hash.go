package store

import (
	"crypto/sha256"
	"encoding/binary"
)

// Hash makes names and marks that outlive a process, so it never changes.
func Hash[T string | []byte](text T) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}
