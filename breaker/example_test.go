package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/tiered"
)

// Once enough loads have failed, reads are refused without reaching the database.
func ExampleConfig() {
	orders, err := tiered.New(tiered.Config[int, string]{
		Name: "orders",
		TTL:  time.Hour,
		Load: func(context.Context, int) (string, error) {
			return "", errors.New("connection refused")
		},
		Breaker: breaker.Config{MinCalls: 3, OpenFor: time.Minute},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer orders.Close()

	for id := range 4 {
		_, err := orders.Get(context.Background(), id)
		fmt.Println("refused:", errors.Is(err, tiered.ErrOverloaded), "breaker:", orders.Stats().Breaker.State)
	}
	// Output:
	// refused: false breaker: closed
	// refused: false breaker: closed
	// refused: false breaker: open
	// refused: true breaker: open
}

// A breaker can guard any call, such as one to a payment provider.
func ExampleNew() {
	charge := func() error { return errors.New("connection refused") }
	b, err := breaker.New(breaker.Config{MinCalls: 2, OpenFor: time.Minute}, nil)
	if err != nil {
		log.Fatal(err)
	}
	pay := func() error {
		done, ok := b.Allow()
		if !ok {
			return errors.New("payments are paused")
		}
		if err := charge(); err != nil {
			done(breaker.Failure)
			return err
		}
		done(breaker.Success)
		return nil
	}

	for range 3 {
		fmt.Println(pay(), "-", b.State())
	}
	// Output:
	// connection refused - closed
	// connection refused - open
	// payments are paused - open
}
