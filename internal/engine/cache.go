package engine

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/check"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
)

// closeWait is how long Close waits for loads to give their leases back.
const closeWait = 500 * time.Millisecond

// Cache is the engine of a tiered.Cache, where its methods are described. It is safe for concurrent use.
type Cache struct {
	// A Cache only wires these units together and passes calls on to them.
	reader reader
	writer writer
	loads  *load.Runner

	// These are kept for Stats, WaitReady and Close.
	name      string
	l1        *l1.Store
	filter    *bloom.Filter // Nil without Config.Bloom.
	remote    seam.Remote   // Nil without Config.L2.
	limiter   *limiter.Limiter
	health    *load.Health
	warnings  *warning.List
	readiness task.Broadcast // It is notified when the cache may have become ready.

	// ready is how the other caches of the store find this one. It is nil until New has ended.
	ready atomic.Pointer[reader]

	tasks   *task.Group
	closed  atomic.Bool
	closing sync.Once
}

// New returns a cache, or an error that names every invalid field. It waits for
// neither Redis nor the database. The cache must be closed.
func New(cfg Config) (*Cache, error) {
	var problems check.Fields
	cfg = cfg.resolve(&problems)
	c := &Cache{name: cfg.Name, limiter: cfg.Limiter, warnings: warning.NewList(cfg.Logger), tasks: task.NewGroup()}

	format, keyErr := keys.NewFormat(cfg.Key)
	tier, err := local.NewTier(cfg.L1, cfg.Values)
	problems.Nest("L1", err)
	c.health, err = load.NewHealth(cfg.Breaker, cfg.Limiter, cfg.Logger)
	problems.Nest("Breaker", err)
	if cfg.NewFilter != nil {
		c.filter, err = cfg.NewFilter()
		problems.Nest("Bloom", err)
	}
	if err := errors.Join(keyErr, problems.Err("tiered: Config")); err != nil {
		return nil, err
	}
	if err := c.connect(cfg, keyFormat{format, cfg.Normalize, c.warnings}, tier); err != nil {
		return nil, err
	}
	return c, nil
}

// connect makes the units, gives each what it may touch, and starts the background work.
func (c *Cache) connect(cfg Config, keyFormat keyFormat, tier *local.Tier) error {
	c.l1 = tier.L1()
	tier.Owner = &c.reader
	lag, version := local.NewLag(cfg.ReplicaLag), cfg.Codec.StoredVersion(cfg.Version)
	here := &listener{keys: keyFormat.Format, local: tier, lag: lag, filter: c.filter, readiness: &c.readiness, warnings: c.warnings}
	if cfg.L2 != nil {
		staleFor := max(cfg.StaleWhileRevalidate, cfg.Fallback.Window())
		attached := seam.Cache{
			Name: cfg.Name, Version: version, Owner: &c.ready, Tagged: cfg.Tags != nil, FreeText: keyFormat.HasFreeText(), LoadTimeout: cfg.LoadTimeout,
			Trust: c.l1.TTL(), Listener: here, Warn: c.warnings.Add, ReplicaLag: cfg.ReplicaLag, Probe: probe{c},
			Lifetime: cfg.TTL + min(staleFor, math.MaxInt64-cfg.TTL), // The sum must not overflow.
		}
		if cfg.Normalize != nil {
			attached.Normalize = keyFormat.normalizeText
		}
		var err error
		if c.remote, err = seam.Reveal(cfg.L2).Attach(attached); err != nil {
			return fmt.Errorf("tiered: Config.L2 is unusable: %w", err)
		}
	}
	codec := &entries.Codec{
		Values: cfg.Values, Payloads: codecs.NewPayloads(cfg.Codec, c.warnings, cfg.Logger), TTLFor: cfg.TTLFor, Tags: cfg.Tags,
		Strict: cfg.Strict, TTL: cfg.TTL, NotFoundTTL: cfg.NotFoundTTL, Jitter: cfg.Jitter,
		StaleWhileRevalidate: cfg.StaleWhileRevalidate, Fallback: cfg.Fallback, Version: version,
	}

	codec.Payloads.StaysHere = c.remote == nil
	self := &load.Cache{Name: cfg.Name, Warnings: c.warnings}
	if c.remote != nil {
		self.StoreID, codec.Trust, codec.Classes = c.remote.Stats().StoreID, c.l1.TTL(), c.remote.Classes
	}

	c.loads = load.NewRunner(load.Config{
		Cache: self, Load: cfg.Load, LoadMany: cfg.LoadMany, LoadContext: cfg.LoadContext, IsNotFound: cfg.IsNotFound,
		LoadTimeout: cfg.LoadTimeout, MaxBatch: cfg.MaxBatch, MaxNotFound: cfg.MaxNotFound,
		Keys: keyFormat.Format, Normalize: keyFormat.Normalize, Limiter: cfg.Limiter, Health: c.health, Local: tier, Leases: c.remote, Codec: codec, Partitioned: cfg.Partition != nil,
		Tracer: cfg.Tracer, Tasks: c.tasks, Lag: lag, Check: c.reader.check, NoteInputs: c.reader.noteInputs, RowFound: c.reader.healFilter,
	})
	c.reader = reader{
		keys: keyFormat, lag: lag, loadsByKeyAlone: c.loads.HasLoader() && cfg.LoadContext == nil, maxBatch: cfg.MaxBatch, partition: cfg.Partition,
		local: tier, filter: c.filter, redis: c.remote, loads: c.loads, codec: codec, fallback: cfg.Fallback,
		tracer: cfg.Tracer, self: self, closed: &c.closed, closing: c.tasks.Context().Done(),
	}
	c.reader.repair = c.writer.repair
	c.reader.strict.Store(cfg.Strict)
	c.reader.counters.init()
	c.writer = writer{
		name: cfg.Name, keys: keyFormat, strict: cfg.Strict,
		local: tier, here: here, redis: c.remote, codec: codec, closed: &c.closed,
	}

	if c.filter != nil {
		owner := seam.FilterOwner{Hashes: keyFormat.addToFilter, ReplicaLag: cfg.ReplicaLag, Logger: cfg.Logger, Changed: c.readiness.Notify}
		if c.remote != nil {
			owner.Shared = c.remote.Filter()
		}
		c.filter.Start(owner, c.tasks)
	}
	c.startAudit(cfg)
	c.ready.Store(&c.reader)
	return nil
}

// Keys returns the format of the cache's keys.
func (c *Cache) Keys() *keys.Format { return c.reader.keys.Format }

// Close stops the cache and frees its memory.
func (c *Cache) Close() {
	c.closing.Do(func() {
		c.closed.Store(true)
		c.readiness.Notify()
		c.tasks.Stop(closeWait)
		if c.remote != nil {
			c.remote.Detach()
		}
		c.reader.local.DropAll() // What was built from its values would no longer hear of their end.
		c.l1.Close()
	})
}
