package harness

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Row is the value type of every cache in these tests.
type Row struct {
	Key     int
	Version int           // Rises with each write of the key, deletes included.
	ReadAt  time.Duration // The clock when it was read, just after its load began.
}

// Database is an in-memory stand-in for a real one. It has a versioned row for
// each key from 0 up to its size, and counts the loads that reach it.
type Database struct {
	meter
	// latency, if set before the first load, is how long a query takes to return
	// rows that it has already read.
	Latency func() time.Duration
	// Lag, if set before the first write, makes each query and scan read a replica that is
	// behind by up to this long.
	Lag time.Duration
	// Steady, if set before the first load, makes all reads of one version of a row equal.
	// Their ReadAt then says nothing.
	Steady  bool
	OldRows atomic.Int64 // Counts the rows that a query has read as they were before a write.
	Failing atomic.Bool  // Queries return errDatabase.
	Scans   atomic.Int64 // Counts the calls of Keys.

	mu      sync.Mutex
	records []record
}

// ErrDatabase is what a query returns while Database.Failing is set.
var ErrDatabase = errors.New("the database is failing")

type record struct {
	version, loads int
	deleted        bool
	earlier        []replaced // Oldest first. It is kept only with Lag.
}

// replaced is a state of a record that a write has ended.
type replaced struct {
	version int
	deleted bool
	until   time.Duration
}

// asOf returns r's state at the given time.
func (r *record) asOf(at time.Duration) (version int, deleted bool) {
	version, deleted = r.version, r.deleted
	for i := len(r.earlier) - 1; i >= 0 && r.earlier[i].until > at; i-- {
		version, deleted = r.earlier[i].version, r.earlier[i].deleted
	}
	return version, deleted
}

// replicaTime returns the time up to which a replica has the writes. Half are as late as Lag allows.
func (db *Database) replicaTime() time.Duration { return Clock() - min(db.Lag, rand.N(2*db.Lag+1)) }

func (db *Database) row(key, version int) Row {
	if db.Steady {
		return Row{key, version, 1}
	}
	return Row{key, version, Clock()}
}

// NewDatabase returns a database in which every key below size has a row of
// version 0.
func NewDatabase(size int) *Database { return &Database{records: make([]record, size)} }

// FixedLatency returns a Database.Latency under which every query takes d.
func FixedLatency(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

// Size returns the number of keys, whether or not they have a row now.
func (db *Database) Size() int { return len(db.records) }

// StartWithout removes key's row and leaves its version at 0, as if the row had
// never existed. Call it before the first load.
func (db *Database) StartWithout(key int) { db.records[key].deleted = true }

// Update writes key's row, inserting it if it was deleted, and returns it.
func (db *Database) Update(key int) Row { return db.Commit(key, false) }

// Commit writes or deletes key's row, and raises its version in either case.
func (db *Database) Commit(key int, deleted bool) Row {
	db.mu.Lock()
	defer db.mu.Unlock()
	r := &db.records[key]
	if db.Lag > 0 {
		r.earlier = append(r.earlier, replaced{r.version, r.deleted, Clock()})
	}
	r.version, r.deleted = r.version+1, deleted
	return db.row(key, r.version)
}

// Version returns the number of times that key has been written or deleted.
func (db *Database) Version(key int) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.records[key].version
}

// LoadsOf counts the queries that asked for key.
func (db *Database) LoadsOf(key int) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.records[key].loads
}

// query is one load. It reads the rows first and then waits, so a write can
// overtake it.
func (db *Database) query(ctx context.Context, keys []int) (map[int]Row, error) {
	defer db.enter()()
	if db.Failing.Load() {
		return nil, ErrDatabase
	}
	rows := db.readReplica(keys)
	if db.Latency == nil {
		return rows, nil
	}
	select {
	case <-time.After(db.Latency()):
		return rows, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Read returns the current rows of keys. It is not counted as a load.
func (db *Database) Read(keys []int) map[int]Row {
	db.mu.Lock()
	defer db.mu.Unlock()
	rows := make(map[int]Row, len(keys))
	for _, key := range keys {
		if key < len(db.records) && !db.records[key].deleted {
			rows[key] = db.row(key, db.records[key].version)
		}
	}
	return rows
}

// readReplica is Read for a load.
func (db *Database) readReplica(keys []int) map[int]Row {
	db.mu.Lock()
	defer db.mu.Unlock()
	rows, at := make(map[int]Row, len(keys)), db.replicaTime()
	for _, key := range keys {
		if key >= len(db.records) {
			continue
		}
		r := &db.records[key]
		r.loads++
		version, deleted := r.asOf(at)
		if version < r.version {
			db.OldRows.Add(1)
		}
		if !deleted {
			rows[key] = db.row(key, version)
		}
	}
	return rows
}

// Keys is a bloom.Config's Keys. It yields a snapshot, and takes as long as a query.
func (db *Database) Keys(context.Context) iter.Seq2[int, error] {
	db.Scans.Add(1)
	var keys []int
	db.mu.Lock()
	at := db.replicaTime()
	for key, r := range db.records {
		if _, deleted := r.asOf(at); !deleted {
			keys = append(keys, key)
		}
	}
	db.mu.Unlock()
	if db.Latency != nil {
		time.Sleep(db.Latency())
	}
	return KeySeq(keys)
}

// KeySeq yields keys in the form that Warm and bloom.Config.Keys take.
func KeySeq(keys []int) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}

// meter counts loads, and records their highest rate and concurrency.
type meter struct {
	mu         sync.Mutex
	lastSecond []time.Duration // When each load of the last second began.
	running    int
	counts     LoadCounts
}

// LoadCounts sums up the loads that a database or a process has run.
type LoadCounts struct {
	Total         int
	PeakPerSecond int // In any second, not only whole ones.
	PeakRunning   int
}

// enter counts a load, which runs until leave is called.
func (m *meter) enter() (leave func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := Clock()
	for m.lastSecond = append(m.lastSecond, now); m.lastSecond[0] <= now-time.Second; {
		m.lastSecond = m.lastSecond[1:]
	}
	m.running++
	m.counts = LoadCounts{m.counts.Total + 1, max(m.counts.PeakPerSecond, len(m.lastSecond)), max(m.counts.PeakRunning, m.running)}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.running--
	}
}

// Loads returns the counts so far.
func (m *meter) Loads() LoadCounts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts
}

// Sequence returns n consecutive keys, of which the first is from.
func Sequence(from, n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = from + i
	}
	return keys
}

// GroupSize is the number of consecutive keys that share a tag.
const GroupSize = 4

// TagOf returns the tag of the group that key belongs to.
func TagOf(key int) string { return fmt.Sprint("group ", key/GroupSize) }
