package l2

// These tests force races between steps that a cache cannot hold apart. The other
// orderings are tested in tiered/ordering_test.go.

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// onDrop is a listener that calls itself when it is told to drop copies.
type onDrop func()

func (f onDrop) Apply(seam.Change)  { f() }
func (onDrop) Distrust()            {}
func (onDrop) AddToFilter([]uint64) {}
func (onDrop) ControlRead()         {}

// attachThrough returns a cache's handle on a new store, once that is listening.
func attachThrough(t *testing.T, link *redistest.Link, listener seam.Listener) *remote {
	t.Helper()
	store, err := New(link.Client(), Config{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	attached, err := seam.Reveal(store).Attach(seam.Cache{Name: "c", Trust: time.Hour, Listener: listener})
	if err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the store to listen", attached.Listening)
	return attached.(*remote)
}

// setEntry stores an entry under the key "k".
func setEntry(ctx context.Context, r *remote) error {
	now := mono.Now()
	later := now.Add(time.Hour)
	return r.Set(ctx, &seam.KeyState{Key: "k", Entry: seam.Entry{
		Payload: []byte("v"), LoadedAt: now, FreshUntil: later, KeepUntil: later, Deadline: mono.Never,
	}})
}

func statusInRedis(ctx context.Context, r *remote) seam.Status {
	state := &seam.KeyState{Key: "k"}
	r.Get(ctx, []*seam.KeyState{state})
	return state.Status
}

func TestWriteIsInTheJournalAndNotYetSentWhenCopiesAreDropped(t *testing.T) {
	t.Parallel()
	errorOf := func(_ bool, err error) error { return err }
	for name, write := range map[string]func(context.Context, *remote) error{
		"Invalidate": func(ctx context.Context, r *remote) error {
			return errorOf(r.Write(ctx, seam.Change{Keys: []string{"k"}}))
		},
		"InvalidateTags": func(ctx context.Context, r *remote) error {
			return errorOf(r.Write(ctx, seam.Change{Tags: []uint64{7}}))
		},
		"Clear": func(ctx context.Context, r *remote) error { return errorOf(r.Write(ctx, seam.Change{All: true})) },
		"Set":   setEntry,
	} {
		t.Run(name, func(t *testing.T) {
			srv := redistest.Start(t)
			dropping, resume := make(chan struct{}), make(chan struct{})
			r := attachThrough(t, redistest.NewLink(t, srv.Addr()), onDrop(sync.OnceFunc(func() {
				close(dropping)
				<-resume
			})))
			// Each of the writes changes the entry or the generation.
			srv.Do("set", r.ns.entryKey("k"), "old")
			inRedis := func() string {
				return fmt.Sprint(srv.Do("mget", r.ns.entryKey("k")), srv.Do("hget", r.ns.keyNames.Control, "latest"))
			}
			before := inRedis()

			done := make(chan error, 1)
			go func() { done <- write(t.Context(), r) }()
			select {
			case <-dropping:
			case err := <-done:
				t.Fatalf("the write returned %v, and dropped no copies", err)
			}
			depth, during := r.Stats().JournalDepth, inRedis()
			close(resume)
			if err := <-done; err != nil || inRedis() == before {
				t.Fatalf("the write returned %v, and Redis has %q; want that changed", err, inRedis())
			}
			if depth == 0 {
				t.Error("the write was not in the journal when the copies were dropped")
			}
			if during != before {
				t.Error("the write reached Redis before the copies were dropped")
			}
		})
	}
}

func TestReplyFromBeforeAReplayIsNotBelieved(t *testing.T) {
	t.Parallel()
	link := redistest.NewLink(t, redistest.Start(t).Addr())
	r := attachThrough(t, link, onDrop(func() {}))
	if err := setEntry(t.Context(), r); err != nil {
		t.Fatal(err)
	}
	if got := statusInRedis(t.Context(), r); got != seam.Hit {
		t.Fatalf("the status without a replay is %v, want Hit", got)
	}

	held, release := link.HoldNextReply(r.ns.entryKey("k"))
	defer release()
	status := make(chan seam.Status, 1)
	go func() { status <- statusInRedis(t.Context(), r) }()
	select {
	case <-held: // The read has looked in the journal, and found nothing.
	case got := <-status:
		t.Fatalf("the read ended as %v without waiting for Redis", got)
	}
	var formerMaster journal.History
	formerMaster.Record(r.ns.journal, dropItem("k"))
	r.ns.failovers.Keep(&formerMaster)
	r.ns.failovers.Replay(journal.Promotion{})
	release()
	if got := <-status; got != seam.Unavailable {
		t.Errorf("the status is %v, want Unavailable, since the entry's invalidation is back in the journal", got)
	}
}

// No other process is running here. One that knew the stored generation would
// notice that it had gone back, and repair it.
func TestClearRaisesAGenerationThatItsWriterHasNotSeen(t *testing.T) {
	t.Parallel()
	srv := redistest.Start(t)
	ns := attachThrough(t, redistest.NewLink(t, srv.Addr()), onDrop(func() {})).ns
	ops := []transport.Op{ns.changeControlOp(journal.ClearItem)}
	ahead := time.Now().Add(24 * time.Hour).UnixMicro() // As if Redis's clock had fallen back since.
	srv.Do("hset", ns.keyNames.Control, "latest", ahead)
	if err := ns.transport.Run(t.Context(), ops); err != nil {
		t.Fatal(err)
	}
	if floor := ns.mirror.floor.Load(); ops[0].Err != nil || floor <= ahead {
		t.Errorf("the Clear gave the floor %d, %v; want one above %d", floor, ops[0].Err, ahead)
	}
}

func TestLeaseThatRedisCallsHeldIsHeldWhateverOurEstimateOfItsClock(t *testing.T) {
	ctx, r := t.Context(), attachThrough(t, redistest.NewLink(t, redistest.Start(t).Addr()), onDrop(func() {}))
	holder := &seam.KeyState{Key: "k"}
	redistest.Eventually(t, "the lease", func() bool {
		r.Acquire(ctx, []*seam.KeyState{holder})
		return holder.Status == seam.Leased
	})
	for command, want := range map[*transport.Command]format.Token{r.ns.commands.acquire: holder.Token, r.ns.commands.get: ""} {
		ops := []transport.Op{{Command: command, Key: r.ns.entryKey("k")}}
		if err := cmp.Or(r.ns.transport.Run(ctx, ops), ops[0].Err); err != nil {
			t.Fatal(err)
		}
		// A lease's end is its last field. Moving that back is like an estimate that runs ahead.
		lease := []byte(ops[0].Reply)
		binary.BigEndian.PutUint64(lease[len(lease)-8:], uint64(holder.Token.Granted()-time.Hour.Microseconds()))
		ops[0].Reply = string(lease)
		waiter := &seam.KeyState{Key: "k"}
		if r.interpret(ctx, &ops[0], waiter); waiter.Holder != want {
			t.Errorf("the holder is %q, want %q", waiter.Holder, want)
		}
	}
}
