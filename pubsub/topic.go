package pubsub

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"
)

const maxKeySize = 512

// Topic names a set of values of type T, each under a key. Values travel as JSON.
type Topic[T any] string

// Batch collects the puts and deletes of one commit. Its zero value is empty and ready for use.
type Batch struct {
	values map[objectName][]byte
	order  []objectName
	// replaced lists the topics that lose every key not put by this batch.
	replaced []string
	err      error
}

type objectName struct{ topic, key string }

// Put sets a key. A value that cannot be stored fails the batch's commit.
func (t Topic[T]) Put(b *Batch, key string, value T) {
	data, err := json.Marshal(value)
	switch {
	case err != nil:
	case len(t)+len(key) > maxKeySize || !utf8.ValidString(key) || !utf8.ValidString(string(t)):
		err = fmt.Errorf("a topic and key must be text of at most %d bytes", maxKeySize)
	case len(data) < MaxObjectSize/2: // Even the longest key cannot take this value past the limit.
	case len(data)+len(appendString(appendString(nil, key), string(t))) > MaxObjectSize:
		err = fmt.Errorf("%d bytes is past the limit of 1 MiB for one object", len(data))
	}
	if err != nil {
		b.err = errors.Join(b.err, fmt.Errorf("topic %s, key %.80q: %w", t, key, err))
		return
	}
	b.set(objectName{string(t), key}, data)
}

// Delete removes a key. One that is absent is no error.
func (t Topic[T]) Delete(b *Batch, key string) { b.set(objectName{string(t), key}, nil) }

// Replace puts these values, and makes the commit delete every other key of the topic that the batch does not put.
func (t Topic[T]) Replace(b *Batch, values map[string]T) {
	b.replaced, b.order = append(b.replaced, string(t)), slices.Grow(b.order, len(values))
	if len(values) > len(b.values) {
		// Growing step by step would take as long as the encoding.
		larger := make(map[objectName][]byte, len(b.values)+len(values))
		maps.Copy(larger, b.values)
		b.values = larger
	}
	for key, value := range values {
		t.Put(b, key, value)
	}
}

// Published returns what the publisher's last commit left in the topic.
func (t Topic[T]) Published(p *Publisher) (map[string]T, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	values := make(map[string]T, len(p.contents[string(t)]))
	for key, data := range p.contents[string(t)] {
		value, err := t.decode(key, data)
		if err != nil {
			return nil, err
		}
		values[key] = value
	}
	return values, nil
}

func (t Topic[T]) decode(key string, data []byte) (value T, err error) {
	if raw, wantsJSON := any(&value).(*json.RawMessage); wantsJSON {
		*raw = bytes.Clone(data)
	} else if err = json.Unmarshal(data, &value); err != nil {
		err = fmt.Errorf("topic %s, key %q: %w", t, key, err)
	}
	return value, err
}

func (b *Batch) set(name objectName, value []byte) {
	if b.values == nil {
		b.values = map[objectName][]byte{}
	}
	if _, seen := b.values[name]; !seen {
		b.order = append(b.order, name)
	}
	b.values[name] = value
}

// changes returns the part of the batch that makes a difference to current.
func (b *Batch) changes(current contents) []change {
	for _, topic := range b.replaced {
		for key := range current[topic] {
			if _, kept := b.values[objectName{topic, key}]; !kept {
				b.set(objectName{topic, key}, nil)
			}
		}
	}
	var changes []change
	for _, name := range b.order {
		if value := b.values[name]; !bytes.Equal(current[name.topic][name.key], value) {
			changes = append(changes, change{name.topic, name.key, value})
		}
	}
	return changes
}
