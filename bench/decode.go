package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"sync/atomic"

	goccy "github.com/goccy/go-json"

	"github.com/tiercache/tiercache/internal/value"
)

// decodeValues compares the default codec with the fastest JSON decoder that we know of.
func decodeValues(ctx context.Context, b *bench) (table, error) {
	if len(b.entrants(tiercache)) == 0 {
		return table{}, nil
	}
	t := table{
		title: "Decoding", about: "One goroutine decodes one value again and again, with the default codec and with goccy/go-json.",
		header: []string{"Value", "Default", "goccy", "Bytes", "Bytes of JSON"},
	}
	err := errors.Join(
		compareDecoders(ctx, b, &t, "an order", newOrder(42, 7)),
		compareDecoders(ctx, b, &t, "a row", accounts.row(42, 0)),
		compareDecoders(ctx, b, &t, "100 rows", accountLists(100).row(42, 0)),
		compareDecoders(ctx, b, &t, "768 floats", embeddings(768).row(42, 0)),
	)
	return t, err
}

// compareDecoders adds a row and its verdict to t.
func compareDecoders[V any](ctx context.Context, b *bench, t *table, name string, want V) error {
	plan := value.PlanOf(reflect.TypeFor[V]())
	exact, exactErr := plan.Encode(nil, &want)
	text, textErr := json.Marshal(want)
	if err := cmp.Or(exactErr, textErr); err != nil {
		return err
	}
	ours, theirs := decoding("decoding "+name, plan.Decode, exact, want), decoding("goccy", goccy.Unmarshal, text, want)
	if err := b.run(ctx, &contest{workers: 1, runners: []*runner{ours, theirs}}); err != nil {
		return err
	}
	t.add(name, formatNanos(ours.median().nanos), formatNanos(theirs.median().nanos), formatCount(len(exact)), formatCount(len(text)))
	t.judgeTime(ours, theirs, 0.5)
	return nil
}

func decoding[V any](name string, unmarshal func([]byte, any) error, data []byte, want V) *runner {
	return &runner{name: name, path: anyPath, batch: 1, loaded: new(atomic.Int64), loop: func(w *worker) error {
		var got, zero V
		for done := false; !done; done = w.done() {
			got = zero
			if err := unmarshal(data, &got); err != nil {
				return err
			}
		}
		if !reflect.DeepEqual(got, want) {
			return errors.New("the value came back changed")
		}
		return nil
	}}
}
