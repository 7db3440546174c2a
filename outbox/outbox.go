package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/l2"
)

// Outbox connects one database to the caches of one store. It is safe for concurrent
// use, and needs no closing.
type Outbox struct {
	cfg      Config
	db       *sql.DB
	schema   schema
	own      *ownWatches
	store    *l2.Store
	status   *status
	syncer   *syncer
	running  atomic.Bool
	identity atomic.Int64 // It is zero until Identity has been called.
	hiddenTiming
}

type hiddenTiming = seam.Hidden[*seam.OutboxTiming]

// New returns an outbox in db, which must be the primary. It waits for neither the
// database nor Redis. A program that calls neither Run nor Sync may pass a nil store.
func New(db *sql.DB, store *l2.Store, cfg Config) (*Outbox, error) {
	cfg, err := cfg.resolve()
	if db == nil {
		err = errors.Join(errors.New("outbox: db is nil"), err)
	}
	if err != nil {
		return nil, err
	}
	o := &Outbox{
		cfg: cfg, db: db, schema: schemaOf(cfg), store: store, own: new(ownWatches),
		status:       newStatus(cfg.Logger.With("outbox", cfg.Table)),
		hiddenTiming: seam.Hide(&seam.OutboxTiming{Retention: defaultRetention, StepPause: stepPause}),
	}
	o.syncer = newSyncer(o)
	o.showToProbe()
	return o, nil
}

// Stats describes an outbox, as this process sees it. The statistics of the store's
// caches have the same figures, so package metrics needs no further call.
type Stats struct {
	// HasRelay says that some process is known to be delivering rows to Redis, and
	// Relaying that it is this one. Following says that this process is reading the
	// rows for itself, because there is no relay or because its feed is down.
	HasRelay, Relaying, Following bool
	// Backlog is about how many rows Redis lacks, and Lag is the age of the oldest.
	Backlog int64
	Lag     time.Duration
	// Changes is about how many rows the outbox has got since Run began here, whoever wrote
	// or relayed them. LastChange is when this process learned of the latest, if there is one.
	Changes    uint64
	LastChange time.Time
	// Relayed counts the rows that this process has delivered. BadRows counts those
	// among them that it could not understand, which the log describes.
	Relayed, BadRows uint64
	// UnusedCaches are names in recent rows that no process has a cache for. Only the
	// relay knows them.
	UnusedCaches []string
	// MissingTriggers names the caches for which a watched table's triggers are gone, disabled
	// or incomplete. Meanwhile those keep nothing fresh for longer than a second.
	MissingTriggers []string
	// Problem says what keeps the outbox from working, while it lasts.
	Problem string
}

// Stats returns what Run last saw. It talks to neither the database nor Redis.
func (o *Outbox) Stats() Stats { return o.status.snapshot() }

// ReadStats is for a program that does not call Run. It asks the database for
// HasRelay, Backlog and Lag, and leaves the other fields zero.
func (o *Outbox) ReadStats(ctx context.Context) (Stats, error) {
	stats, err := o.readStats(ctx)
	if err != nil {
		return Stats{}, fmt.Errorf("outbox: %w", err)
	}
	return stats, nil
}

func (o *Outbox) readStats(ctx context.Context) (Stats, error) {
	t, err := o.openTable(ctx, false)
	if err != nil {
		return Stats{}, err
	}
	s, err := t.readState(ctx, witness{})
	if err == nil && s.waiting {
		s.unnumbered, err = t.countUnnumbered(ctx)
	}
	if err != nil {
		return Stats{}, err
	}
	var gauge lagGauge
	lag, err := gauge.read(ctx, t, s)
	return Stats{HasRelay: s.hasRelay(), Backlog: s.backlog(), Lag: lag}, err
}
