package fleet_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/limit/fleet"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/testing/budgettest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// These are the figures in the manual. At this length, 60% of the rate takes half of the slots.
var figures = limiter.Config{Rate: 500, Burst: 100, MaxInFlight: 12}

const loadTime = 20 * time.Millisecond

var errUnreachable = errors.New("unreachable")

// world is real caches, limiters and members on virtual time, with a model of the ledger.
type world struct {
	t                    *testing.T
	tasks                sync.WaitGroup
	connectTime          time.Duration
	lastKey              atomic.Int64
	redisDown, tableDown atomic.Bool

	mu            sync.Mutex
	ledger        budgettest.Ledger
	table         *budgettest.Table // Processes run an outbox if it is set.
	tableReads    int
	starts        []time.Time
	running, peak int
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		t.Cleanup(func() {
			w.tasks.Wait()
			time.Sleep(loadTime) // Close does not wait for a loader that ignores its context.
		})
		test(t, w)
	})
}

type process struct {
	*world
	*fleet.Member
	limiter *limiter.Limiter
	cache   *tiered.Cache[int64, int]
	bornAt  time.Time
	ctx     context.Context
	close   context.CancelFunc
	closed  chan struct{} // It is closed when Store.Close would return.

	log strings.Builder // The member writes to it under its lock.

	cutOff, noTable, killed atomic.Bool
	answered, refused       atomic.Int64
}

func (w *world) start() *process {
	p := w.startWithoutOutbox()
	if w.table != nil {
		p.runOutbox()
	}
	return p
}

func (w *world) startWithoutOutbox() *process {
	p, quiet := &process{world: w, bornAt: time.Now(), closed: make(chan struct{})}, slog.New(slog.DiscardHandler)
	p.ctx, p.close = context.WithCancel(w.t.Context())
	var err error
	if p.limiter, err = limiter.New(figures); err != nil {
		w.t.Fatal(err)
	}
	p.Member = fleet.Join("db", p.limiter, p, slog.New(slog.NewTextHandler(&p.log, nil)))
	if p.cache, err = tiered.New(tiered.Config[int64, int]{Name: "rows", TTL: time.Hour, Limiter: p.limiter, Load: w.load, Logger: quiet}); err != nil {
		w.t.Fatal(err)
	}
	w.tasks.Go(func() {
		p.Run(p.ctx)
		close(p.closed)
		_ = p.cache.Close()
	})
	return p
}

// startReading starts processes that each read so many new keys a second.
func (w *world) startReading(n int, perSecond float64) (list []*process) {
	for range n {
		p := w.start()
		p.readAt(perSecond)
		list = append(list, p)
		time.Sleep(7 * time.Millisecond)
	}
	return list
}

func (p *process) kill() {
	p.killed.Store(true)
	p.close()
}

func (p *process) read() {
	if _, err := p.cache.Get(p.ctx, p.lastKey.Add(1)); err == nil {
		p.answered.Add(1)
	} else if errors.Is(err, tiered.ErrOverloaded) {
		p.refused.Add(1)
	}
}

func (p *process) readAt(perSecond float64) {
	rng := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0))
	p.tasks.Go(func() {
		for p.ctx.Err() == nil {
			p.tasks.Go(p.read)
			time.Sleep(time.Duration(rng.ExpFloat64() / perSecond * float64(time.Second)))
		}
	})
}

func (p *process) Connecting() bool { return time.Since(p.bornAt) < p.connectTime }

// runOutbox counts the process in the world's table.
func (p *process) runOutbox() {
	p.tasks.Go(func() { fleet.Count(p.ctx, p, func() []*fleet.Member { return []*fleet.Member{p.Member} }) })
}

func (p *process) inTable(do func(now int64)) error {
	time.Sleep(2 * time.Millisecond)
	if p.tableDown.Load() || p.noTable.Load() || p.killed.Load() {
		return errUnreachable
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	do(time.Now().UnixMicro())
	return nil
}

func (p *process) Write(_ context.Context, _, id string, seq uint64, text string) (hadRow bool, err error) {
	err = p.inTable(func(now int64) { hadRow = p.table.Write(now, id, seq, text) })
	return hadRow, err
}

func (p *process) Read(context.Context, string, string) (lines []seam.MemberLine, err error) {
	err = p.inTable(func(now int64) {
		p.tableReads++
		for _, line := range p.table.Read(now) {
			lines = append(lines, seam.MemberLine(line))
		}
	})
	return lines, err
}

func (p *process) Report(_ context.Context, id, override string, r budget.Report, _ format.MemberStatus) (budget.Reply, string, error) {
	time.Sleep(time.Millisecond)
	if p.Connecting() || p.redisDown.Load() || p.cutOff.Load() || p.killed.Load() {
		return budget.Reply{}, "", errUnreachable
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	reply, _ := p.ledger.Take(time.Now().UnixMicro(), "server", id, r)
	return reply, override, nil
}

func (p *process) Leave(_ context.Context, id string) error {
	if p.redisDown.Load() || p.cutOff.Load() || p.killed.Load() {
		return errUnreachable
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ledger.Leave(time.Now().UnixMicro(), id)
	return nil
}

func (w *world) load(context.Context, int64) (int, error) {
	w.mu.Lock()
	w.starts, w.running = append(w.starts, time.Now()), w.running+1
	w.peak = max(w.peak, w.running)
	w.mu.Unlock()
	time.Sleep(loadTime)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running--
	return 0, nil
}

// loadsInASecond lets one pass, and returns how many loads began meanwhile.
func (w *world) loadsInASecond() int {
	count := func() int {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.starts)
	}
	before := count()
	time.Sleep(time.Second)
	return count() - before
}

// wantAnswered checks the reads that end while something happens.
func (w *world) wantAnswered(list []*process, meanwhile func()) {
	w.t.Helper()
	for _, p := range list {
		p.answered.Store(0)
		p.refused.Store(0)
	}
	meanwhile()
	var answered, refused int64
	for _, p := range list {
		answered, refused = answered+p.answered.Load(), refused+p.refused.Load()
	}
	w.t.Logf("%d reads were answered, and %d refused.", answered, refused)
	if answered == 0 || refused > (answered+refused)/100 {
		w.t.Error("That is under 99%.")
	}
}

// checkCeiling allows so many first loads of members that have no slot.
func (w *world) checkCeiling(firstLoads int) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	budgettest.CheckCeiling(w.t, w.starts, w.peak-firstLoads, figures.Rate+float64(figures.Burst), figures.MaxInFlight)
}
