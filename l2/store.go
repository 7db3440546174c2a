package l2

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

const (
	// closeFlush is how long Close waits for the journal: enough for a breaker
	// with default settings to notice a Redis that has just come back.
	closeFlush = 1500 * time.Millisecond
	// closeStop is how long Close then waits for its goroutines. Some may be
	// blocked in the user's client.
	closeStop = 250 * time.Millisecond
)

var lastStoreID atomic.Uint64

// Store is a connection to one Redis deployment, shared by any number of
// caches. It is safe for concurrent use.
type Store struct{ hidden }

// hidden lets the caches and the outbox reach a store. It also keeps go-redis's types out
// of sight of the compiler, which would make their generic methods again in each package
// that can name a cache.
type hidden = seam.Hidden[seam.Store]

// inner is no method, since its signature would put those types back in sight.
func inner(s *Store) *store { return seam.Reveal(s).(*store) }

// store is what a Store holds. It implements seam.Store, where its exported methods are described.
type store struct {
	backend    *backend
	namespaces *registry
	budgets    budgets
	probe      *probe
	close      func() error // Runs shutDown once, and remembers its result.
}

// New returns a store that uses client, which may be for a single server,
// Sentinel or Cluster. It never waits for Redis: until Redis answers, caches
// work without it. Add any hooks to the client first.
//
// New refuses a Ring, and a client that reads from replicas or keeps its own cache.
func New(client redis.UniversalClient, cfg Config) (*Store, error) {
	cfg, err := cfg.resolve()
	if err := errors.Join(checkClient(client), err); err != nil {
		return nil, err
	}
	b := &backend{
		cfg:          cfg,
		storeID:      lastStoreID.Add(1),
		origin:       rand.Uint64(),
		channel:      format.Channel(cfg.Prefix, databaseOf(client)),
		failovers:    new(journal.FailoverLog),
		stranded:     newStrandedLeases(),
		tasks:        task.NewGroup(),
		firstContact: newFirstContact(cfg),
		problems:     newProblemLog(cfg.Logger),
		syncNow:      task.NewSignal(),
		syncSomeNow:  task.NewSignal(),
		deliverNow:   task.NewSignal(),
	}
	namespaces := newRegistry(b)
	b.transport = transport.New(client, transport.Config{
		Prefix:         cfg.Prefix,
		Channel:        b.channel,
		Timeout:        cfg.Timeout,
		ConnectTimeout: cfg.connectTimeout(),
		Breaker:        cfg.Breaker,
		Logger:         cfg.Logger,
		Events:         events{b, namespaces},
		Tasks:          b.tasks,
	})
	b.transport.Start()
	b.tasks.Go(controlSync{b, namespaces}.loop)
	b.tasks.Go((&redelivery{backend: b, namespaces: namespaces}).loop)
	b.tasks.Go(func() { b.stranded.loop(b.tasks.Context(), b.transport) })

	s := &store{backend: b, namespaces: namespaces}
	s.probe = &probe{store: s}
	s.close = sync.OnceValue(s.shutDown)
	return &Store{seam.Hide[seam.Store](s)}, nil
}

func (s *store) Attach(cache seam.Cache) (seam.Remote, error) {
	if s.backend.closed.Load() {
		return nil, seam.ErrStoreClosed
	}
	ns, err := s.namespaces.getOrCreate(cache.Name)
	if err != nil {
		return nil, err
	}
	r := &remote{ns: ns, namespaces: s.namespaces, cache: &attachedCache{Cache: cache, firstControlRead: newFirstContact(s.backend.cfg)}}
	ns.caches.add(r.cache)
	s.backend.syncNow.Raise()
	return r, nil
}

// SetBypass is the operator's switch. While it is on, the store sends Redis
// nothing and behaves as if Redis were down: reads go to the loader under its
// ceiling, and invalidations wait in the journal.
func (s *Store) SetBypass(on bool) { inner(s).backend.transport.SetBypass(on) }

// Invalidate invalidates keys of the named cache in every process. It is for
// jobs that have no typed cache, and takes each key as its text: a string as it is,
// else what MarshalText gives, else an integer in decimal. The text of a struct is that
// of its fields, joined by colons. docs/keys-and-values.md has the full rule.
//
// Like the typed call, it applies even if ctx is already cancelled, and returns
// nil when it has to leave the keys in the journal. A job should check the
// result of Flush or Close before it exits. An invalid key is named in the
// error, and the others are still invalidated.
func (s *Store) Invalidate(ctx context.Context, cache string, texts ...string) error {
	var invalid keys.Errors
	valid := make([]string, 0, len(texts))
	for _, text := range texts {
		if !invalid.Add(keys.Check(text)) {
			valid = append(valid, strings.Clone(text)) // The journal keeps it, and the caller may use its memory again.
		}
	}
	return errors.Join(invalid.Err(), inner(s).namespaces.write(ctx, cache, seam.Change{Keys: valid}))
}

// InvalidateTags is Invalidate for the values that carry one of the tags.
func (s *Store) InvalidateTags(ctx context.Context, cache string, tags ...string) error {
	return inner(s).namespaces.write(ctx, cache, seam.Change{Tags: format.Hashes(tags)})
}

// Clear is Invalidate for every key of the named cache. It also has the cache's filter built again.
func (s *Store) Clear(ctx context.Context, cache string) error {
	return inner(s).namespaces.write(ctx, cache, seam.Change{All: true})
}

// Flush waits until Redis has acknowledged every write made so far, or ctx ends.
func (s *Store) Flush(ctx context.Context) error { return inner(s).flush(ctx) }

func (s *store) flush(ctx context.Context) error {
	namespaces := s.namespaces.all()
	lastWrites := make([]uint64, len(namespaces))
	for i, ns := range namespaces {
		lastWrites[i] = ns.journal.LastSeq()
	}
	s.backend.deliverNow.Raise()

	// Nothing is delivered once the store has stopped, so that ends the wait too.
	running := s.backend.tasks.Context()
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(running, cancel)()

	for i, ns := range namespaces {
		if ns.journal.AwaitDelivery(waiting, lastWrites[i]) {
			continue
		}
		if running.Err() != nil {
			return fmt.Errorf("%w: %w", seam.ErrStoreClosed, s.undelivered())
		}
		return errors.Join(s.undelivered(), ctx.Err())
	}
	return nil
}

// Close tries for a second and a half to deliver what is in the journal, then
// stops the store. Its error says how many invalidations of which caches were
// lost. It leaves the client open. Close the store's caches first: afterwards
// they read without Redis, and their writes fail. A limiter from [Store.Limiter] gives
// its share back, so its rate falls to zero.
func (s *Store) Close() error { return inner(s).close() }

func (s *store) shutDown() error {
	// This comes before the flush. A write that the flush does not see is then
	// sure to see it, and reports for itself that it was not delivered.
	s.backend.closed.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), closeFlush)
	defer cancel()
	var leaving sync.WaitGroup
	leaving.Go(s.budgets.close)
	flushErr := s.flush(ctx)
	leaving.Wait()
	s.backend.tasks.Stop(closeStop)
	if flushErr != nil {
		return s.undelivered()
	}
	return nil
}

// undelivered returns an error that lists what is in the journals, if anything is.
func (s *store) undelivered() error {
	var errs []error
	for _, ns := range s.namespaces.all() {
		if what := ns.journal.Describe(); what != "" {
			errs = append(errs, fmt.Errorf("l2: cache %q has %s undelivered", ns.name, what))
		}
	}
	if problem := s.backend.problems.current(); problem.Kind != seam.NoProblem && len(errs) > 0 {
		errs = append(errs, errors.New("l2: Redis last failed with: "+problem.Text))
	}
	return errors.Join(errs...)
}
