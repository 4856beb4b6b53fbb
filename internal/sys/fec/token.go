package fec

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/google/uuid"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/persist"
)

// Token returns the node's VF token, and creates one if there is none. A new token would cut running
// apps off from their VFs, so the token is kept at both path and spare, and a lost file is restored
// from the other. The spare need last only until a reboot.
func Token(path, spare string) (string, error) {
	stored, storedErr := readToken(path)
	backedUp, backedUpErr := readToken(spare)
	token := cmp.Or(stored, backedUp)
	// A file that cannot be read may well have the token, so it is neither replaced nor taken to be empty.
	if err := errors.Join(storedErr, backedUpErr); token == "" && err != nil {
		return "", fmt.Errorf("read the VF token: %w", err)
	}
	if token = cmp.Or(token, uuid.NewString()); stored != token && storedErr == nil {
		if err := persist.WriteFile(path, []byte(token+"\n")); err != nil && backedUp == "" {
			return "", err
		}
	}
	if backedUp != token && backedUpErr == nil {
		_ = persist.WriteFile(spare, []byte(token+"\n")) // A full runtime directory must not keep a card from being programmed.
	}
	return token, nil
}

// readToken returns the token in a file, or "" if the file is missing or damaged.
func readToken(path string) (token string, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 256))
	if parsed, damage := uuid.Parse(strings.TrimSpace(string(data))); damage == nil {
		token = parsed.String()
	}
	return token, err
}

// TokenIn returns the token in a file that the config names. It never writes that file, nor quotes it in an error.
func TokenIn(path string) (string, error) {
	data, err := bounded.ReadFile(path, 256)
	if err != nil {
		return "", fmt.Errorf("token_file: %w", err)
	}
	token, err := uuid.Parse(strings.TrimSpace(string(data)))
	if err != nil {
		return "", fmt.Errorf("token_file: %s does not hold a UUID; write one with uuidgen", path)
	}
	return token.String(), nil
}
