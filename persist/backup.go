package persist

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const maxBackupSize = 256 << 20

// backupFile is the format of a backup. It is one JSON object, so that a person can read it.
type backupFile struct {
	Format  int             `json:"holdfast_backup"`
	SHA256  string          `json:"sha256"`
	Content json.RawMessage `json:"content"`
}

// checksum returns the SHA-256 of JSON content. It ignores white space, which a copy by mail or editor may change.
func checksum(content []byte) string {
	var compact bytes.Buffer
	_ = json.Compact(&compact, content) // It has been parsed or encoded already.
	return fmt.Sprintf("%x", sha256.Sum256(compact.Bytes()))
}

// EncodeBackup returns the bytes of a backup that holds content, with its format and a checksum.
func EncodeBackup[T any](content T) ([]byte, error) {
	encoded, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(backupFile{Format: Format, SHA256: checksum(encoded), Content: encoded})
	return append(data, '\n'), err
}

// DecodeBackup returns the content of a backup, unless any of it is damaged or missing.
func DecodeBackup[T any](source io.Reader) (content T, err error) {
	data, err := io.ReadAll(io.LimitReader(source, maxBackupSize))
	if err != nil {
		return content, err
	}
	var file backupFile
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &file) != nil || file.Format == 0 {
		return content, errors.New("not a holdfast backup, or cut short")
	}
	if err := CheckFormat(file.Format); err != nil {
		return content, err
	}
	if checksum(file.Content) != file.SHA256 {
		return content, errors.New("the backup is damaged: its checksum is wrong")
	}
	err = json.Unmarshal(file.Content, &content)
	return content, err
}
