// Package drill sends the same traffic through plain cache-aside and through
// tiercache, and measures both.
package drill

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/cmd/demo/internal/traffic"
)

// Drill is one kind of trouble.
type Drill struct {
	Name    string
	Summary string
	runs    func(Scale) []scenario
}

// All lists the drills, in the order that they run.
var All = []Drill{
	{"hits", "skewed reads of a table that is partly warm", hits},
	{"penetration", "ids that do not exist, never the same twice", penetration},
	{"breakdown", "one hot key expires under 200 callers on four instances", breakdown},
	{"avalanche", "thousands of keys, loaded together with one TTL, expire", avalanche},
	{"outage", "Redis is killed, then frozen", outage},
	{"slow-redis", "Redis answers, but 50 ms late", slowRedis},
	{"restart", "every instance is restarted while Redis is dead", restart},
	{"database-down", "the database fails after entries have expired", databaseDown},
	{"cold-start", "an empty Redis, with and without warm-up", coldStart},
	{"mixed", "unknown ids, expiring hot keys and ordinary reads at once", mixed},
}

// scenario is what one subject is put through. Zero fields pick the Lab's defaults.
type scenario struct {
	variant string
	about   string

	rate, callers int
	length        time.Duration
	ids           func(*rand.Rand) func() int64

	instances int
	// manualsBudget has the instances share a budget, run an outbox, and load one order with each query.
	manualsBudget bool
	queryTime     time.Duration
	ttl           time.Duration
	// revalidate is tiercache's StaleWhileRevalidate.
	revalidate time.Duration
	// Orders from hotFrom up expire after hotTTL.
	hotFrom int64
	hotTTL  time.Duration

	// warm is how many orders another process has put in Redis.
	warm int
	// prepare runs last before the traffic.
	prepare func(context.Context, *stage) error
	events  []event
	targets func(plain, ours Result) []Target
	// decidedBy is the cost that says who won, along with the reads answered. The default is peakQueries.
	decidedBy measure
}

// event is something that happens during the traffic. Events run in order.
type event struct {
	at    time.Duration
	label string
	do    func(context.Context, *stage) error
}

func hits(s Scale) []scenario {
	return []scenario{{
		about: fmt.Sprintf("Skewed reads of %d orders, of which the %d most read are in Redis.", s.rows(), s.count(300_000)),
		rate:  s.count(5000), length: s.seconds(6), ids: traffic.Skewed(s.rows()), warm: s.count(300_000),
		decidedBy: readsWaiting,
		targets: func(_, ours Result) []Target {
			return []Target{atLeast("hit ratio", ours.HitRatio(), 0.992, percent).needsFullSize()}
		},
	}}
}

func penetration(s Scale) []scenario {
	return []scenario{{
		about: "Every read is for an id that does not exist, and no id comes twice.",
		rate:  s.count(5000), length: s.seconds(4), ids: traffic.Unknown(s.rows()),
		decidedBy: idsQueried,
		targets: func(_, ours Result) []Target {
			return []Target{
				atMost("share that reaches the database", ours.Share(ours.Keys), 0.005, percent).needsFullSize(),
				mostlyAnswered(ours),
			}
		},
	}}
}

func breakdown(s Scale) []scenario {
	const queryTime = 50 * time.Millisecond
	ttl := s.seconds(2)
	return []scenario{{
		about: fmt.Sprintf("200 callers on four instances read one order, which expires every %v and takes %v to query.", ttl, queryTime),
		rate:  s.count(4000), callers: 200, length: s.seconds(7), ids: traffic.InTurn(1),
		instances: 4, queryTime: queryTime, ttl: ttl, warm: 1,
		decidedBy: allQueries,
		targets: func(_, ours Result) []Target {
			return []Target{
				// Expiries are nearly a TTL apart, so queries within half of one are for the same.
				exactly("most queries for one expiry", peak(ours.queries, ttl/2), 1),
				exactly("reads that waited for the query", ours.Database, 0),
				// A caller could also wait for another instance's query, and be answered by Redis.
				atMost("p99, against half the query's time", ms(ours.P99), ms(queryTime/2), millis).needsFullSize(),
			}
		},
	}}
}

func avalanche(s Scale) []scenario {
	keys, ttl := s.count(6000), s.seconds(3)
	return []scenario{{
		about: fmt.Sprintf("%d orders are loaded together with a TTL of %v, and read at random.", keys, ttl),
		rate:  s.count(6000), length: s.seconds(6), ids: traffic.Uniform(keys), ttl: ttl, warm: keys,
		targets: func(plain, ours Result) []Target {
			return []Target{
				atMost("peak queries/s, against 1/15 of plain's", float64(ours.Peak), float64(plain.Peak/15), whole).needsFullSize(),
				mostlyAnswered(ours),
			}
		},
	}}
}

func outage(s Scale) []scenario {
	orders := s.count(100_000)
	return []scenario{{
		about: fmt.Sprintf("Skewed reads of %d orders. Redis is killed, comes back empty, and then freezes.", orders),
		rate:  s.count(4000), length: s.seconds(19), ids: traffic.Skewed(orders), warm: orders,
		events: []event{
			{s.seconds(2), "Redis killed", func(_ context.Context, st *stage) error { st.redis.Kill(); return nil }},
			{s.seconds(6), "back, empty", func(ctx context.Context, st *stage) error { return st.redis.Restart(ctx) }},
			{s.seconds(11), "Redis frozen", func(ctx context.Context, st *stage) error { return st.redis.Freeze(ctx, s.seconds(4)) }},
			{s.seconds(15), "thawed", nil},
		},
		targets: func(_, ours Result) []Target {
			return []Target{mostlyAnswered(ours), atMost("peak queries/s", float64(ours.Peak), 200, whole)}
		},
	}}
}

var budgetTerms = fmt.Sprintf(" tiercache loads one order with each query, and has an outbox and a budget of %d queries/s, %d at once.", budgetRate, budgetSlots)

func slowRedis(s Scale) []scenario {
	delay := func(d time.Duration) func(context.Context, *stage) error {
		return func(_ context.Context, st *stage) error { st.network.delay.Store(int64(d)); return nil }
	}
	return []scenario{{
		about: "Three instances read orders that are not cached, while each round trip to Redis takes 50 ms longer." + budgetTerms,
		rate:  s.count(300), length: s.seconds(10), ids: traffic.InTurn(s.rows()), instances: 3, manualsBudget: true,
		events:  []event{{s.seconds(2), "Redis slow", delay(50 * time.Millisecond)}, {s.seconds(8), "quick again", delay(0)}},
		targets: func(_, ours Result) []Target { return []Target{mostlyAnswered(ours), withinBudget(ours)} },
	}}
}

func restart(s Scale) []scenario {
	const hotOrders = 20
	restartAt := s.seconds(4)
	return []scenario{{
		about: fmt.Sprintf("Two instances read %d hot orders, and in one read of ten an order that is not cached. Redis is killed, and then both are restarted.",
			hotOrders) + budgetTerms,
		rate: s.count(3000), length: s.seconds(14), instances: 2, manualsBudget: true,
		ids: func(r *rand.Rand) func() int64 {
			hot, cold := traffic.Uniform(hotOrders)(r), traffic.InTurn(s.rows()-hotOrders)(r)
			return func() int64 {
				if r.IntN(10) == 0 {
					return hotOrders + cold()
				}
				return hot()
			}
		},
		events: []event{
			{s.seconds(2), "Redis killed", func(_ context.Context, st *stage) error { st.redis.Kill(); return nil }},
			{restartAt, "fleet restarted", func(ctx context.Context, st *stage) error { return st.restartFleet(ctx) }},
		},
		targets: func(_, ours Result) []Target {
			return []Target{
				atLeast("answered from 5 s after the restart", ours.answeredAfter(restartAt+s.seconds(5)), 0.999, percent), withinBudget(ours),
			}
		},
	}}
}

func withinBudget(r Result) Target {
	return atMost("peak queries/s, against the budget", float64(r.Peak), 1.1*(budgetRate+budgetBurst), whole)
}

func databaseDown(s Scale) []scenario {
	keys, ttl := s.count(2000), s.seconds(2)
	return []scenario{{
		about: fmt.Sprintf("%d orders are read once and expire. The database fails, and they are read again in turn.", keys),
		rate:  keys, length: s.seconds(4), ids: traffic.InTurn(keys),
		// Most of the reads come too late for revalidation, and need the last good value.
		ttl: ttl, revalidate: s.seconds(1),
		decidedBy: allQueries,
		prepare: func(ctx context.Context, st *stage) error {
			if err := st.readOnce(ctx, keys); err != nil {
				return err
			}
			defer st.db.down.Store(true)
			return sleep(ctx, ttl+s.seconds(0.25))
		},
		targets: func(_, ours Result) []Target {
			return []Target{
				exactly("reads not answered", ours.Errors, 0),
				exactly("answers not marked stale", ours.Requests-ours.Errors-ours.Stale, 0),
			}
		},
	}}
}

func coldStart(s Scale) []scenario {
	orders := s.count(20_000)
	cold := scenario{
		variant: "no warm-up",
		about:   fmt.Sprintf("Random reads of %d orders start with nothing cached.", orders),
		rate:    s.count(4000), length: s.seconds(4), ids: traffic.Uniform(orders),
		targets: func(_, ours Result) []Target {
			return []Target{atMost("peak queries/s, against the ceiling", float64(ours.Peak), ceiling, whole), mostlyAnswered(ours)}
		},
	}
	warmed := cold
	warmed.variant = "warm-up"
	warmed.about += " A warm-up of them all starts at the same moment, and its queries count."
	warmed.events = []event{{0, "warm-up begins", func(ctx context.Context, st *stage) error { return st.fleet[0].Load().warm(ctx, orders) }}}
	return []scenario{cold, warmed}
}

func mixed(s Scale) []scenario {
	const hotKeys = 10
	rows, hotTTL := s.rows(), s.seconds(2)
	return []scenario{{
		about: fmt.Sprintf("10%% of reads are for unknown ids, 20%% for %d hot orders that expire every %v, and 70%% as in hits.", hotKeys, hotTTL),
		rate:  s.count(16_000), length: s.seconds(62.5), warm: s.count(300_000),
		hotFrom: int64(rows - hotKeys + 1), hotTTL: hotTTL,
		ids: func(r *rand.Rand) func() int64 {
			unknown, hot, ordinary := traffic.Unknown(rows)(r), traffic.Uniform(hotKeys)(r), traffic.Skewed(rows)(r)
			return func() int64 {
				switch r.IntN(10) {
				case 0:
					return unknown()
				case 1, 2:
					return int64(rows-hotKeys) + hot()
				default:
					return ordinary()
				}
			}
		},
		targets: func(_, ours Result) []Target {
			return []Target{
				atMost("peak queries/s", float64(ours.Peak), 180, whole),
				atMost("p99", ms(ours.P99), 85, millis).needsFullSize(),
				atLeast("share kept from the database", 1-ours.Share(ours.Keys), 0.995, percent).needsFullSize(),
				atMost("errors", ours.Share(ours.Errors), 0.001, percent),
			}
		},
	}}
}

// mostlyAnswered keeps a cache from sparing the database by refusing its readers.
func mostlyAnswered(r Result) Target { return atLeast("answered", r.Answered(), 0.999, percent) }
