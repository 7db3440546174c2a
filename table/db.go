package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/replica"
	"github.com/tiercache/tiercache/tiered"
)

// buildLimits is for the derived values of one process. It only keeps their number finite.
var buildLimits = limiter.Config{Rate: 1_000_000, Burst: 10_000, MaxInFlight: 10_000}

// DB has the caches of one database, and what they share. It is safe for concurrent use.
type DB struct {
	cfg     Config
	dialect dialect
	primary *sql.DB
	fence   *replica.Fence // Nil without a replica.
	store   *l2.Store
	box     *outbox.Outbox
	memory  *l1.Memory
	version int // That of every cache.
	// loads is the fleet's ceiling. Derived values only read caches, so they take builds instead.
	loads, builds *limiter.Limiter

	life    context.Context // Close ends it.
	end     context.CancelFunc
	running sync.WaitGroup

	starting sync.Mutex // One call of Start holds it.

	mu           sync.Mutex // It guards what follows.
	declarations []*declaration
	isRunning    bool
}

// Open returns a DB for db, which must reach the primary, or an error that names every invalid
// field. It asks the database which it is, so that no other can serve its values, and fails
// if that does not answer. It does not wait for Redis. The DB must be closed.
func Open(db *sql.DB, store *l2.Store, cfg Config) (*DB, error) {
	cfg, err := cfg.resolve()
	if db == nil || store == nil {
		err = errors.Join(errors.New("table: db or store is nil"), err)
	}
	if _, invalid := limiter.New(cfg.Limits); invalid != nil {
		err = errors.Join(err, fmt.Errorf("table: Config.Limits: %w", invalid))
	}
	if err != nil {
		return nil, err
	}
	d := &DB{cfg: cfg, dialect: dialects[cfg.Dialect], primary: db, store: store}
	if d.box, err = outbox.New(db, store, d.outboxConfig()); err != nil {
		return nil, err
	}
	if d.version, err = d.identify(); err != nil {
		return nil, err
	}
	if cfg.Replica != nil {
		dialect := map[outbox.Dialect]replica.Dialect{outbox.Postgres: replica.Postgres, outbox.MySQL: replica.MySQL}[cfg.Dialect]
		if d.fence, err = replica.New(db, cfg.Replica, replica.Config{Dialect: dialect, Logger: cfg.Logger}); err != nil {
			return nil, err
		}
	}
	if d.memory, err = l1.NewMemory(cfg.MaxBytes); err != nil {
		return nil, err
	}
	if d.builds, err = limiter.New(buildLimits); err != nil {
		return nil, err
	}
	if d.loads, err = store.Limiter(cfg.Name, cfg.Limits); err != nil {
		return nil, err
	}
	d.life, d.end = context.WithCancel(context.Background())
	return d, nil
}

func (db *DB) outboxConfig() outbox.Config {
	return outbox.Config{Dialect: db.cfg.Dialect, Table: db.cfg.OutboxTable, Logger: db.cfg.Logger}
}

// add takes a declaration with its cache, or with the reason why it has none.
func (db *DB) add(d *declaration, c cache, err error) {
	if err == nil {
		d.cache = c
	} else if len(d.mistakes) == 0 {
		d.mistakes.add("%w", err)
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if slices.ContainsFunc(db.declarations, func(other *declaration) bool { return other.name == d.name }) {
		d.mistakes.add("it is declared twice; share one cache, or give the second another name")
	}
	db.declarations = append(db.declarations, d)
	if db.life.Err() != nil && d.cache != nil {
		_ = d.cache.Close()
	}
}

func (db *DB) declared() []*declaration {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.declarations)
}

// Sync returns once every write that was committed before the call, by any driver or ORM, shows in
// this process's reads, even if Redis is down. If Redis is up, it also shows in any process's
// strict reads. After an error the write is still followed, within a second or so.
func (db *DB) Sync(ctx context.Context) error {
	if db.life.Err() != nil {
		return tiered.ErrClosed
	}
	return db.box.Sync(ctx)
}

// Caches returns the caches that have been declared so far. Package metrics reports them with metrics.For.
func (db *DB) Caches() (caches []interface{ Stats() tiered.Stats }) {
	for _, d := range db.declared() {
		if d.cache != nil {
			caches = append(caches, d.cache)
		}
	}
	return caches
}

// Limiter returns the fleet's ceiling on loads, for a hand-written cache of the same database to share.
func (db *DB) Limiter() *limiter.Limiter { return db.loads }

// Memory returns the caches' memory, for a hand-written cache to share.
func (db *DB) Memory() *l1.Memory { return db.memory }

// Outbox returns the outbox, which Start runs. A hand-written cache can install its watches there.
func (db *DB) Outbox() *outbox.Outbox { return db.box }

// Fence returns what sends loads to Config.Replica, for its statistics or for a hand-written
// loader. It is nil without a replica.
func (db *DB) Fence() *replica.Fence { return db.fence }

// Close closes the caches and stops the outbox. It leaves the database and the store open.
func (db *DB) Close() error {
	db.mu.Lock()
	db.end()
	db.mu.Unlock()
	var errs []error
	for _, d := range db.declared() {
		if d.cache != nil {
			errs = append(errs, d.cache.Close())
		}
	}
	db.running.Wait()
	return errors.Join(errs...)
}
