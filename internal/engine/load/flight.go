package load

import (
	"context"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Miss is a key that no tier could answer, with what its read has learned.
type Miss struct {
	// These share no memory with the caller, whom a flight may outlive.
	Key  any
	ID   keys.Identity
	Text string
	// Variant is that of the key's entry in Redis.
	Variant uint64

	// Load is the function given to GetOrLoad, or nil.
	Load     func(context.Context) (any, error)
	Priority Priority
	// Partition is the key's tenant. It is empty if the cache has none.
	Partition string

	// Seen is the write ID of the entry that the read turned down, if any.
	Seen string
	// TurnedDown says that this entry has failed its check.
	TurnedDown bool
	// Holder is the live lease that the read saw, if any.
	Holder format.Token

	// SkipRedis says that Redis is of no use to the read, so its flight takes no lease.
	SkipRedis bool
	// LeaseFirst says that the read expects Redis to have nothing, and has not asked it. Unless its
	// flight gets a permit at once and then the lease, or Redis fails, that ends with AskRedis.
	LeaseFirst bool
	// SkipL1 says that even a fresh copy in L1 would not satisfy the read.
	SkipL1 bool
	// Strict says that a result which rests on another cache's stale or lagging answer is of
	// no use to the read. A flight that it starts has its loader's reads made strictly.
	Strict bool
	// Heard says that the read has had the answer to a heartbeat from every master.
	Heard bool
	// OnlyStrictFlight says that the read must not join any other flight.
	OnlyStrictFlight bool
	// OneOfMany says that the read is part of a GetMany or Warm.
	OneOfMany bool
	// Expired says that the read found a value that has run out.
	Expired bool

	span   spans.Span // The caller's, or nil.
	caller uint64     // See batchGroup.
}

func (m *Miss) key() entries.Key {
	return entries.Key{Value: m.Key, Text: m.Text, Variant: m.ID.Variant}
}

// Flight is the load of one key, shared by the callers in this process.
type Flight struct {
	// These never change.
	miss       Miss // That of the caller who started the flight.
	kind       kind
	began      local.Moment
	unbatched  bool // It shares no call of the loader with other flights.
	fromLoader bool // It is for a single key that a loader asked for.
	trace      *Trace
	overlaps   int             // How many flights in a row were outdated, and still running, when the next began.
	turn       <-chan struct{} // If it is not nil, the flight waits for it to be closed.

	// A caller who joins may replace these, under the key's lock, until the loader starts.
	load   func(context.Context) (any, error) // The function given to GetOrLoad, or nil.
	values context.Context                    // The values that its loader may see.

	registration local.Registration

	current atomic.Uint32        // A state.
	call    atomic.Pointer[call] // The latest that it was in.

	// The goroutine that is running the flight's current step owns these.
	redis seam.KeyState
	lease leaseWait
	// turnedDown is the write ID of an entry that has failed its check, and is not checked again.
	turnedDown string
	leaseFirst bool // It is Miss.LeaseFirst until the flight has asked for its lease.
	joinable   bool // It was in the table of flights when it last asked Redis.

	waiters []*Caller // The loaders that wait for it. See waits.go.

	// The queue's lock guards these.
	priority Priority
	callers  int      // Those who are still waiting.
	parent   *Caller  // A call of a loader that is waiting for this flight, or nil.
	request  *request // Nil unless the flight is waiting for a permit.

	// noSpareCapacity is nil unless the flight began at the priority Spare or lower.
	// Whoever sets hasQueued closes it.
	noSpareCapacity chan struct{}
	hasQueued       atomic.Bool

	completed chan struct{} // It is closed once result is set.
	result    Result
}

// kind says who waits for a flight.
type kind uint8

const (
	shared  kind = iota // Its callers, and any who join.
	private             // One caller. It is not in the table of flights, and it stores nothing.
	refresh             // Nobody at first. It rebuilds a value that was served stale.
)

// state is the step that a flight is at. The package's comment has the picture.
type state uint8

const (
	awaitingTurn state = iota
	awaitingLease
	queued
	admitted
	loading
	storing
	done
)

func (f *Flight) state() state { return state(f.current.Load()) }

func (f *Flight) moveTo(s state) {
	f.current.Store(uint32(s))
	f.trace.moveTo(s)
}

// Outcome says how a flight ended.
type Outcome uint8

// The outcomes of a flight. The first three come with an entry, and the last three with an error.
const (
	Loaded         Outcome = iota
	FoundInRedis           // Another process loaded it.
	FoundInL1              // An earlier flight completed just before this one would have started.
	AskRedis               // The flight began without a look in Redis, which its callers now need.
	Failed                 // The load was refused, or the loader or the codec failed.
	AskedForOwnKey         // The caller is the loader of this very key.
	Closed                 // The cache was closed.
)

// Result is what a flight's callers get.
type Result struct {
	Outcome Outcome
	Entry   *local.Entry
	Err     error
	// Doubt says why the entry was not kept, if it is because of its inputs.
	Doubt Doubt
	// RedisFailed says that the entry was loaded, but that Redis was not there to take it.
	RedisFailed bool
}

// Ticket is one caller's hold on the result of a flight.
type Ticket struct {
	// Ready is closed when Result may be read.
	Ready  <-chan struct{}
	Result *Result
	// NoSpareCapacity is closed if the flight has had to queue in the limiter's spare
	// lane. It may be nil.
	NoSpareCapacity <-chan struct{}
	// BeforeLoad says that the caller joined before the flight's load began. If the
	// result comes from the loader, it then reflects every write before the join.
	BeforeLoad bool
	// Strict says that the loader's reads are.
	Strict bool
	// Trace is nil if the cache has no tracer, or the result needed no flight.
	Trace *Trace

	flight *Flight // Nil if the result needed none.
}

// readyTicket returns a ticket for a result that needed no flight.
func readyTicket(result Result) Ticket {
	ready := make(chan struct{})
	close(ready)
	return Ticket{Ready: ready, Result: &result}
}

func (f *Flight) ticket() Ticket {
	return Ticket{
		Ready: f.completed, Result: &f.result, NoSpareCapacity: f.noSpareCapacity, BeforeLoad: f.state() < admitted,
		Strict: f.miss.Strict, Trace: f.trace, flight: f,
	}
}
