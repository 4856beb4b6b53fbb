package reserved

import (
	"crypto/sha256"
	"encoding/binary"
)

// Hash derives names and marks that stay in the kernel across upgrades, so it must never change.
func Hash[T string | []byte](text T) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}
