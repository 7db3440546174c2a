package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

var (
	onRedis  = []string{tiercache, sturdy, redisCache, goZero, goRedis, goRedisTracking, rueidisPlain, rueidisTracking, rueidisAside}
	everyone = slices.Concat(onRedis, []string{bareRistretto, bareOtter})
)

const (
	// requestRate is in requests a second, before it is shrunk.
	requestRate = 5000
	// changedRows are few enough for every entrant to load them all at once.
	changedRows = 50
)

func (p plan) requests() int {
	return max(int(float64(p.scaled(requestRate))*p.outage.Seconds()), 100)
}

func (b *bench) offered() string {
	return fmt.Sprintf("%s requests in %v, 1%% of them writes, on one instance. A query takes %v.", formatCount(b.requests()), b.outage, queryTime)
}

const stampedeKeys = 10

func (p plan) stampedeReaders() int { return max(p.scaled(2000), 4*stampedeKeys) }

var stampede = fault{
	title: "A stampede over four instances", entrants: everyone,
	about: func(b *bench) string {
		return fmt.Sprintf("%s reads at once, of %d keys that are not cached. A query takes %v. tiercache may fetch several keys in one.",
			formatCount(b.stampedeReaders()), stampedeKeys, 10*queryTime)
	},
	run: func(ctx context.Context, d *drill) error {
		instances, err := d.start(ctx, 4, setup[string, order]{addr: d.server.Addr(), capacity: roomFor(stampedeKeys)})
		if err != nil {
			return err
		}
		d.watch(func() { time.Sleep(10 * queryTime) })
		var wg sync.WaitGroup
		due := time.Now()
		for i := range d.stampedeReaders() {
			wg.Go(func() { d.read(ctx, instances[i%4], int64(i/4%stampedeKeys), due) })
		}
		wg.Wait()
		return nil
	},
}

var unknownKeys = fault{
	title: "A flood of unknown keys", entrants: everyone,
	about: func(b *bench) string {
		return b.offered() + " Every second one is for a key that has no row and is never asked for again; the rest are cached. tiercache has its filter."
	},
	run: func(ctx context.Context, d *drill) error {
		rows := d.drillRows() / 10
		instances, err := d.start(ctx, 1, setup[string, order]{
			addr: d.server.Addr(), capacity: 4 * roomFor(rows),
			tune: func(cfg *tiered.Config[string, order]) { cfg.Bloom = filterOf(d.db, rows) },
		})
		if err != nil {
			return err
		}
		if err := d.db.hold(ctx, instances[0], rows); err != nil {
			return err
		}
		ids := zipf(1, rows, d.requests())
		for n := 1; n < len(ids); n += 2 {
			ids[n] = -int64(n)
		}
		d.watch(takeQueryTime)
		<-d.offer(ctx, instances[0], ids)
		return nil
	},
}

var (
	redisKilled = outage("Redis killed", (*redistest.Server).Kill, (*redistest.Server).Restart)
	redisFrozen = outage("Redis frozen", (*redistest.Server).Freeze, (*redistest.Server).Thaw)
)

func outage(title string, begin, end func(*redistest.Server)) fault {
	return fault{
		title: title, entrants: onRedis,
		about: func(b *bench) string {
			return fmt.Sprintf("%s Keys are drawn by Zipf from %s rows, of which Redis had all and an L1 holds about a tenth. "+
				"Each entrant gives Redis %v, except go-zero, which has no such setting. Cache-aside goes to the database when Redis fails.",
				b.offered(), formatCount(b.drillRows()), redisTimeout)
		},
		run: func(ctx context.Context, d *drill) error {
			rows := d.drillRows()
			if err := d.fillRedis(ctx, rows); err != nil {
				return err
			}
			instances, err := d.start(ctx, 1, setup[string, order]{addr: d.server.Addr(), capacity: rows / 10, redisTimeout: redisTimeout})
			if err != nil {
				return err
			}
			c, warmUp := instances[0], zipf(2, rows, rows)
			if err := inParallel(len(warmUp), func(i int) error { return d.db.verify(ctx, c, warmUp[i]) }); err != nil {
				return err
			}
			d.watch(takeQueryTime)
			begin(d.server)
			ended := d.offer(ctx, c, zipf(1, rows, d.requests()))
			select { // A call that ignores its context may be waiting for the server.
			case <-ended:
			case <-time.After(min(deadline, d.outage)):
			}
			end(d.server)
			<-ended
			return nil
		},
	}
}

// feedLag is far longer than an invalidation takes to reach another instance.
const feedLag = 200 * time.Millisecond

var slowLoad = fault{
	title: "A slow load racing a delete", entrants: everyone, sideBySide: true,
	about: func(*bench) string {
		return fmt.Sprintf("One instance loads %d rows. After the database has read them and before it answers, each is changed and invalidated, "+
			"half on that instance and half on another. The table is for reads on both, %v after the loads end.", changedRows, feedLag)
	},
	run: func(ctx context.Context, d *drill) error {
		instances, err := d.start(ctx, 2, setup[string, order]{addr: d.server.Addr(), capacity: roomFor(changedRows)})
		if err != nil {
			return err
		}
		answer, loads := make(chan struct{}), make(chan error)
		d.db.onQuery.Store(new(func() { <-answer }))
		go func() {
			loads <- together(changedRows, func(id int) error { return d.db.expect(ctx, instances[0], d.db.key(int64(id)), int64(id)) })
		}()
		err = eventually(ctx, func() error {
			if n := d.db.loaded.Load(); n < changedRows {
				return fmt.Errorf("%d loads began, want %d", n, changedRows)
			}
			return nil
		})
		if err == nil {
			err = together(changedRows, func(id int) error { return d.db.update(ctx, instances[id%2], int64(id)) })
		}
		close(answer)
		if err := cmp.Or(err, <-loads); err != nil {
			return err
		}
		time.Sleep(feedLag)
		d.watch(takeQueryTime)
		d.readAll(ctx, instances, changedRows)
		return nil
	},
}

var lostDelete = fault{
	title: "A delete during an outage", entrants: onRedis, sideBySide: true,
	about: func(b *bench) string {
		return fmt.Sprintf("Two instances have %d rows cached, and lose their network to Redis for %v. Meanwhile each row is changed, and invalidated on one. "+
			"The table is for reads on both, %v after the network is back. go-zero retries a delete after 1 s, 5 s more and a minute more.",
			changedRows, b.outage, b.recovery)
	},
	run: func(ctx context.Context, d *drill) error {
		if err := d.fillRedis(ctx, changedRows); err != nil {
			return err
		}
		link := redistest.NewLink(d.tb, d.server.Addr())
		// A cut link refuses at once, so the peers need no timeout, and with one a
		// busy machine would send them to the database past their old values.
		s := setup[string, order]{addr: link.Addr(), capacity: roomFor(changedRows)}
		if d.name == tiercache {
			s.redisTimeout = redisTimeout // Its recovery is paced by its default.
		}
		instances, err := d.start(ctx, 2, s)
		if err != nil {
			return err
		}
		for _, c := range instances {
			if err := d.db.hold(ctx, c, changedRows); err != nil {
				return err
			}
		}
		link.Cut()
		over := time.After(d.outage)
		_ = together(changedRows, func(id int) error { // The rows have changed, whatever the cache says.
			ctx, cancel := context.WithTimeout(ctx, min(deadline, d.outage))
			defer cancel()
			return d.db.update(ctx, instances[0], int64(id))
		})
		<-over
		link.Heal()
		time.Sleep(d.recovery)
		d.watch(takeQueryTime)
		d.readAll(ctx, instances, changedRows)
		return nil
	},
}
