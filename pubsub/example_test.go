package pubsub_test

import (
	"context"
	"fmt"
	"os"

	"github.com/holdfast-edge/holdfast/pubsub"
)

func Example() {
	dir, _ := os.MkdirTemp("", "pubsub")
	defer os.RemoveAll(dir)
	store := pubsub.Store{Dir: dir, Durable: true}
	const temperatures pubsub.Topic[float64] = "temperatures"

	subscriber := pubsub.NewSubscriber(store)
	table := temperatures.Table(subscriber)
	fmt.Println(subscriber.Update().Availability)

	publisher, err := pubsub.OpenPublisher(context.Background(), store)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer publisher.Close()
	var batch pubsub.Batch
	temperatures.Put(&batch, "inlet", 21.5)
	temperatures.Put(&batch, "outlet", 34)
	if err := publisher.Commit(&batch); err != nil {
		fmt.Println(err)
	}

	fmt.Println(subscriber.Update().Availability, table.Items())
	// Output:
	// never published
	// readable map[inlet:21.5 outlet:34]
}
