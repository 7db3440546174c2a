//go:build databases && linux

package commits_test

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/testing/child"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
)

var (
	length = flag.Duration("chaos", 0, "go on for this long after each fault has come once")
	seed   = flag.Uint64("seed", 1, "the seed for the writes and the faults")
	slack  = flag.Duration("slack", 3*time.Second, "what a busy machine may add to the promised times")
)

const writerCount = 4

// history is a database, a Redis and some readers, with all that has happened to them.
type history struct {
	engine
	t      *testing.T
	random *rand.Rand
	server *dbtest.Server
	db     *sql.DB
	// serverUp is held by the writers, except while the database fails over. So no write may fail.
	serverUp   sync.RWMutex
	redis      *redistest.Server
	to         addresses
	readers    []*reader // The living ones.
	migrations int
	// repairing keeps transactions short. A repair gives way to a long one, and then rests.
	repairing atomic.Bool
	record
}

type reader struct {
	*child.Process
	relaying atomic.Bool
	lastRead atomic.Int64
	log      *readLog
}

func TestP12NoReadIsOlderThanPromised(t *testing.T) {
	for name, e := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runHistory(t, e)
		})
	}
}

func runHistory(t *testing.T, e engine) {
	database := e.start(t)
	h := &history{t: t, engine: e, server: database, random: rand.New(rand.NewPCG(*seed, 0)), db: database.Open(t), redis: redistest.Start(t)}
	h.to = addresses{h.redis.Addr(), database.Driver, database.DSN(), e.dialect}
	h.db.SetMaxIdleConns(writerCount)
	dbtest.Exec(t, h.db, "CREATE TABLE items (id bigint PRIMARY KEY, version bigint, revision integer)")
	box, err := outbox.New(h.db, nil, outbox.Config{Dialect: e.dialect})
	if err == nil {
		err = box.Install(t.Context(), watch)
	}
	if err != nil {
		t.Fatal(err)
	}
	for range 3 {
		h.readers = append(h.readers, h.startReader())
	}
	h.relay()

	var stop atomic.Bool
	var writers errgroup.Group
	stopWriters := sync.OnceValue(func() error {
		stop.Store(true)
		return writers.Wait()
	})
	t.Cleanup(func() { _ = stopWriters() })
	for n := range writerCount {
		writers.Go(func() (err error) {
			for random := rand.New(rand.NewPCG(*seed, uint64(n+1))); err == nil && !stop.Load(); {
				err = h.write(t.Context(), random, n)
			}
			return err
		})
	}
	h.runFaults()
	if err := stopWriters(); err != nil {
		t.Fatal(err)
	}

	// The readers go on until any lost invalidation would be too old.
	end := time.Now().Add(whileRedisIsDown + changeOfRelay + *slack + time.Second).UnixNano()
	for _, r := range h.readers {
		redistest.Eventually(t, "a reader's last answers", func() bool { return r.lastRead.Load() > end })
	}
	for _, r := range h.readers {
		r.Kill()
	}
	h.check(t)
}

func (h *history) startReader() *reader {
	r := &reader{log: new(readLog)}
	h.logs = append(h.logs, r.log)
	r.Process = child.Start(h.t, h.to, func(rep report) {
		r.relaying.Store(rep.Relaying)
		if len(rep.Reads) > 0 {
			r.log.reads = append(r.log.reads, rep.Reads...)
			r.lastRead.Store(rep.Reads[0].Began)
		}
	})
	return r
}

// relay waits until a reader is the relay, and returns its index.
func (h *history) relay() (at int) {
	redistest.Eventually(h.t, "a relay", func() bool {
		at = slices.IndexFunc(h.readers, func(r *reader) bool { return r.relaying.Load() })
		return at >= 0
	})
	return at
}

// write runs one transaction on rows that only this writer changes. Some transactions stay
// open for a while, so they commit out of order, and some roll back.
func (h *history) write(ctx context.Context, random *rand.Rand, writer int) error {
	time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
	h.serverUp.RLock()
	defer h.serverUp.RUnlock()
	began := time.Now().UnixNano()
	tx, err := h.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}) // MySQL would lock the gaps between rows, and deadlock.
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after a commit.
	versions := map[int64]int64{}
	for range 1 + random.IntN(4) {
		id := int64(random.IntN(rowCount/writerCount)*writerCount + writer)
		if random.IntN(5) == 0 {
			versions[id] = 0
			_, err = tx.ExecContext(ctx, fmt.Sprint("DELETE FROM items WHERE id = ", id))
		} else {
			versions[id] = began
			_, err = tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO items (id, version) VALUES (%d, %d) %s version = %[2]d", id, began, h.onConflict))
		}
		if err != nil {
			return err
		}
	}
	switch random.IntN(20) {
	case 0:
		return nil
	case 1, 2:
		if !h.repairing.Load() {
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
		}
	}
	err = tx.Commit()
	for id, version := range versions {
		h.commits[id] = append(h.commits[id], commit{version, began, time.Now().UnixNano()})
	}
	return err
}

// runFaults brings each fault once, and then random ones.
func (h *history) runFaults() {
	faults := []func(){h.killRelay, h.killRedis, h.freezeRelay, h.freezeRedis, h.stopRelay, h.changeType, h.rebuildTable, h.failOver}
	for _, fault := range faults {
		h.pause(1, 2)
		fault()
	}
	for end := time.Now().Add(*length); time.Now().Before(end); {
		h.pause(0, 12)
		faults[h.random.IntN(len(faults))]()
	}
}

// pause lets the traffic run for between so many seconds.
func (h *history) pause(least, most float64) {
	time.Sleep(time.Duration((least + h.random.Float64()*(most-least)) * float64(time.Second)))
}

func (h *history) replace(at int) {
	h.readers[at].Kill()
	h.readers[at] = h.startReader()
}

func (h *history) killRelay() {
	at := h.relay()
	h.relayLosses = append(h.relayLosses, during(func() { h.replace(at) }))
}

func (h *history) freezeRelay() {
	r := h.readers[h.relay()]
	frozen := during(func() {
		r.Freeze()
		h.pause(2, 6)
		r.Thaw()
	})
	h.relayLosses, r.log.freezes = append(h.relayLosses, frozen), append(r.log.freezes, frozen)
}

// killRedis also kills the relay, with whatever is in its journal, and brings back old entries.
func (h *history) killRedis() {
	at := h.relay()
	h.redis.Snapshot()
	h.pause(0, 1)
	h.outages = append(h.outages, during(func() {
		h.redis.Kill()
		h.pause(0, 1)
		h.replace(at)
		h.pause(5, 8)
		h.redis.RestartFromSnapshot()
	}))
}

func (h *history) freezeRedis() {
	h.outages = append(h.outages, during(func() {
		h.redis.Freeze()
		h.pause(0.1, 6)
		h.redis.Thaw()
	}))
}

// stopRelay has the relay resign, as in a deploy.
func (h *history) stopRelay() {
	at := h.relay()
	h.relayLosses = append(h.relayLosses, during(func() {
		h.readers[at].Interrupt()
		h.pause(0.5, 1)
		h.replace(at)
	}))
}

// changeType rewrites the table under the writers' open connections.
func (h *history) changeType() {
	h.migrations++
	h.upheavals = append(h.upheavals, during(func() {
		dbtest.Exec(h.t, h.db, h.setType+[]string{"integer", "bigint"}[h.migrations%2])
		h.pause(2, 3)
	}))
}

// rebuildTable leaves the table without triggers, until a reader makes them again.
func (h *history) rebuildTable() {
	h.repairing.Store(true)
	defer h.repairing.Store(false)
	h.upheavals = append(h.upheavals, during(func() {
		migrator := h.server.Open(h.t)
		defer migrator.Close()
		migrator.SetMaxOpenConns(1)
		dbtest.Exec(h.t, migrator, h.rebuild...)
	}))
	redistest.Eventually(h.t, "the triggers to be made again", func() bool {
		var count int
		err := h.db.QueryRowContext(h.t.Context(), "SELECT count(DISTINCT event_manipulation) FROM information_schema.triggers WHERE event_object_table = 'items'").Scan(&count)
		return err == nil && count == 3
	})
}

// failOver loses the last seconds' commits. In the record, that is a commit of each row's former version.
func (h *history) failOver() {
	h.server.Snapshot()
	h.pause(1, 3)
	h.serverUp.Lock()
	defer h.serverUp.Unlock()
	down := during(func() {
		h.db.SetMaxIdleConns(0)
		h.server.FailOver()
		h.db.SetMaxIdleConns(writerCount)
	})
	h.upheavals = append(h.upheavals, down)
	ids := make([]int64, rowCount)
	for i := range ids {
		ids[i] = int64(i)
	}
	versions, err := loadVersions(h.t.Context(), h.db, ids)
	if err != nil {
		h.t.Fatal(err)
	}
	lost := 0
	for id, commits := range h.commits {
		if len(commits) > 0 && commits[len(commits)-1].version != versions[int64(id)] {
			lost, h.commits[id] = lost+1, append(commits, commit{versions[int64(id)], down.from, down.to})
		}
	}
	h.t.Logf("A failover has lost the last commits of %d rows.", lost)
}
