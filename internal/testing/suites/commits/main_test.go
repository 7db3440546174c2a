//go:build databases && linux

// Package commits_test checks P12 in random histories on a real PostgreSQL and MySQL. The
// writers never call Invalidate, and the readers are real processes, which are killed and frozen as
// Redis is. The table is migrated and the database fails over meanwhile, and no write may fail.
package commits_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/internal/testing/child"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	child.Main(runReader)
	dbtest.Main(m)
}

// rowCount is large beside the rate of writes, so a lost invalidation is not soon
// covered up by the next one.
const rowCount = 1000

var watch = outbox.Watch{Table: "items", Cache: "items", Key: []string{"id"}, Columns: []string{"version", "revision"}}

type addresses struct {
	Redis, Driver, Database string
	Dialect                 outbox.Dialect
}

// read is an answer. Its times are in nanoseconds since 1970, and Version is 0 for a missing row.
type read struct {
	ID, Version  int64
	Began, Ended int64
}

type report struct {
	Reads    []read
	Relaying bool
}

// runReader is a process that runs the outbox and reads random rows. Nothing in its cache expires.
func runReader(to addresses, send func(report)) error {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	ctx := context.Background()
	db, err := sql.Open(to.Driver, to.Database)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(8)
	store, err := l2.New(redis.NewClient(&redis.Options{Addr: to.Redis}), l2.Config{Timeout: 250 * time.Millisecond})
	if err != nil {
		return err
	}
	limit, err := limiter.New(limiter.Config{Rate: 10_000})
	if err != nil {
		return err
	}
	versions, err := tiered.New(tiered.Config[int64, int64]{
		Name: "items", TTL: time.Hour, NotFoundTTL: time.Hour, L1: l1.Config{TTL: time.Hour}, L2: store, Limiter: limit,
		LoadMany: func(ctx context.Context, ids []int64) (map[int64]int64, error) { return loadVersions(ctx, db, ids) },
	})
	if err != nil {
		return err
	}
	box, err := outbox.New(db, store, outbox.Config{Dialect: to.Dialect})
	if err == nil {
		err = box.Install(ctx, watch)
	}
	if err != nil {
		return err
	}
	pages, err := newPages(versions, store, limit)
	if err != nil {
		return err
	}
	for _, cache := range []*tiered.Cache[int64, int64]{versions, pages} {
		go func() {
			for range time.Tick(25 * time.Millisecond) {
				send(report{readSome(ctx, cache), box.Stats().Relaying})
			}
		}()
	}
	running, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	if err := box.Run(running); err != nil {
		return err
	}
	select {} // It is about to be killed.
}

func readSome(ctx context.Context, versions *tiered.Cache[int64, int64]) (reads []read) {
	ids := make([]int64, 50)
	for i := range ids {
		ids[i] = rand.Int64N(rowCount)
	}
	began := time.Now().UnixNano()
	found, err := versions.GetMany(ctx, ids)
	if err != nil {
		return nil
	}
	for _, id := range ids {
		reads = append(reads, read{id, found[id], began, time.Now().UnixNano()})
	}
	return reads
}

func loadVersions(ctx context.Context, db *sql.DB, ids []int64) (map[int64]int64, error) {
	list, _ := json.Marshal(ids)
	rows, err := db.QueryContext(ctx, fmt.Sprintf("SELECT id, version FROM items WHERE id IN (%s)", bytes.Trim(list, "[]")))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := map[int64]int64{}
	for rows.Next() {
		var id, version int64
		if err := rows.Scan(&id, &version); err != nil {
			return nil, err
		}
		found[id] = version
	}
	if rand.N(50) == 0 { // A slow load races with the next write.
		time.Sleep(rand.N(300 * time.Millisecond))
	}
	return found, rows.Err()
}
