package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// topicInfo is one line of "pubsub list".
type topicInfo struct {
	Topic    string `json:"topic"`
	State    string `json:"state"`
	Keys     int    `json:"keys"`
	Sequence uint64 `json:"sequence"`
	Durable  bool   `json:"durable"`
	Dir      string `json:"directory"`

	store      pubsub.Store
	subscriber *pubsub.Subscriber
	table      *pubsub.Table[json.RawMessage]
}

func (c *cli) topics() (topics []topicInfo) {
	for _, store := range c.dirs.Stores() {
		subscriber := pubsub.NewSubscriber(store.Store)
		subscriber.Update()
		names := append(subscriber.Topics(), store.Topics...)
		slices.Sort(names)
		first := len(topics)
		for _, name := range slices.Compact(names) {
			topics = append(topics, topicInfo{
				Topic: store.Publisher + "/" + name, Durable: store.Durable, Dir: store.Dir,
				store: store.Store, subscriber: subscriber, table: pubsub.Topic[json.RawMessage](name).Table(subscriber),
			})
		}
		state := subscriber.Update()
		for i := range topics[first:] {
			t := &topics[first+i]
			if t.State, t.Keys, t.Sequence = state.Availability.String(), len(t.table.Items()), state.Sequence; state.Stale {
				t.State = "from another boot"
			}
		}
	}
	return topics
}

// findTopic finds a topic by PUBLISHER/TOPIC, or by TOPIC alone. If several publishers have the topic,
// as with the config, TOPIC alone means zedagent's.
func (c *cli) findTopic(name string) (topicInfo, error) {
	found := slices.DeleteFunc(c.topics(), func(t topicInfo) bool { return t.Topic != name && !strings.HasSuffix(t.Topic, "/"+name) })
	var choices []string
	for _, t := range found {
		if len(found) == 1 || t.Durable && t.Topic == store.Zedagent+"/"+name {
			return t, nil
		}
		choices = append(choices, t.Topic)
	}
	if len(found) == 0 {
		return topicInfo{}, invalid("there is no topic %q; 'holdfast pubsub list' lists them", name)
	}
	return topicInfo{}, invalid("%q is ambiguous; use one of %s", name, strings.Join(choices, ", "))
}

func (c *cli) pubsubCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "pubsub", Short: "Show what the services tell each other", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return invalid("pubsub needs list, get or watch") },
	}
	command.AddCommand(c.withJSONFlag(&cobra.Command{
		Use: "list", Short: "List the topics", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return c.listTopics() },
	}), c.withJSONFlag(&cobra.Command{
		Use: "get TOPIC [KEY]", Short: "Print a topic, or one of its values, as JSON", Args: cobra.RangeArgs(1, 2),
		RunE: func(_ *cobra.Command, args []string) error { return c.getTopic(args[0], args[1:]) },
	}), c.withJSONFlag(&cobra.Command{
		Use: "watch TOPIC", Short: "Print a topic's values and then each change, as JSON lines", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error { return c.watchTopic(command.Context(), args[0]) },
	}))
	return command
}

func (c *cli) listTopics() error {
	if c.json {
		return printJSON(c.topics())
	}
	rows := lists.Map(c.topics(), func(t topicInfo) []string {
		return []string{t.Topic, t.State, fmt.Sprint(t.Keys), cell(t.Sequence), t.Dir}
	})
	out.Table([]string{"TOPIC", "STATE", "KEYS", "SEQUENCE", "DIRECTORY"}, rows)
	return nil
}

func (c *cli) getTopic(name string, keys []string) error {
	t, err := c.findTopic(name)
	if err != nil {
		return err
	}
	if state := t.subscriber.State(); state.Availability != pubsub.Readable {
		return errors.Join(append([]error{fmt.Errorf("%s: %s", t.Topic, state.Availability), state.Failure}, state.Damage...)...)
	}
	if len(keys) == 0 {
		return printJSON(t.table.Items())
	}
	value, exists := t.table.Items()[keys[0]]
	if !exists {
		return fmt.Errorf("%s has no key %q", t.Topic, keys[0])
	}
	return printJSON(value)
}

type topicEvent struct {
	Sequence uint64          `json:"sequence"`
	Key      string          `json:"key"`
	Value    json.RawMessage `json:"value,omitempty"`
	Deleted  bool            `json:"deleted,omitempty"`
}

func (c *cli) watchTopic(ctx context.Context, name string) error {
	t, err := c.findTopic(name)
	if err != nil {
		return err
	}
	changed := wakeup.New()
	pubsub.Watch(ctx, changed.Notify, t.store)
	changed.Notify() // Pick up what was committed before the watch began.
	for {
		for _, key := range t.table.Changed() {
			value, exists := t.table.Items()[key]
			if err := json.NewEncoder(os.Stdout).Encode(topicEvent{t.subscriber.State().Sequence, key, value, !exists}); err != nil {
				return err
			}
		}
		var retry <-chan time.Time
		if t.subscriber.State().Failure != nil {
			retry = time.After(time.Second)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return nil
		}
		t.subscriber.Update()
	}
}
