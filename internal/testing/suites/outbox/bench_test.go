//go:build databases && linux

package outbox_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/outbox"
)

// Each of these benchmarks runs a fixed scene, so give them -benchtime 1x.

func benchOnServers(b *testing.B, bench func(b *testing.B, w *world)) {
	b.Helper()
	for _, e := range servers {
		b.Run(e.Name, func(b *testing.B) {
			bench(b, newWorld(b, e))
			b.ReportMetric(0, "ns/op")
		})
	}
}

func timeOf(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// numbers returns a table whose column seq has the numbers from 4 to last.
func (w *world) numbers(last int) string {
	thousand := "'[" + strings.Repeat("0,", 1000) + "0]'"
	digits := map[outbox.Dialect]string{
		outbox.Postgres: "(SELECT generate_series(1, 1001) AS n)",
		outbox.MySQL:    "JSON_TABLE(" + thousand + ", '$[*]' COLUMNS (n FOR ORDINALITY))",
		outbox.SQLite:   "(SELECT key + 1 AS n FROM json_each(" + thousand + "))",
	}[w.dialect]
	return fmt.Sprintf("(SELECT (a.n - 1) * 1001 + b.n AS seq FROM %s a, %[1]s b WHERE a.n <= %d) n WHERE seq BETWEEN 4 AND %d", digits, last/1001+1, last)
}

// addUsers brings the table to that many rows.
func (w *world) addUsers(count int) {
	w.exec("INSERT INTO users SELECT seq, 'old', 9 FROM " + w.numbers(count))
}

// BenchmarkDelay measures from a commit until a process that is not the relay has the new value.
func BenchmarkDelay(b *testing.B) {
	benchOnServers(b, func(b *testing.B, w *world) {
		w.install(usersWatch)
		w.startRelay(options{})
		reader := w.startListener(options{})
		reader.hold(1, "old")
		delays := make([]time.Duration, 200)
		for i := range delays {
			time.Sleep(rand.N(100 * time.Millisecond)) // Otherwise the writes fall in step with the relay.
			name := fmt.Sprint(i)
			w.rename(1, name)
			delays[i] = timeOf(func() {
				for reader.read(1) != name {
					time.Sleep(time.Millisecond)
				}
			})
		}
		slices.Sort(delays)
		b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "p50-ms")
		b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "p99-ms")
	})
}

// BenchmarkMillionRows relays one UPDATE, while one process listens and another follows the table.
func BenchmarkMillionRows(b *testing.B) {
	const rows = 1_000_000
	benchOnServers(b, func(b *testing.B, w *world) {
		w.addUsers(rows)
		w.install(usersWatch)
		relay := w.startRelay(options{})
		fleet := []*process{relay, w.startListener(options{}), w.start(options{bypassed: true})}
		for _, p := range fleet {
			p.hold(rows, "old")
		}
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		before, peak := memory.HeapAlloc, memory.HeapAlloc
		w.exec("UPDATE users SET name = 'new'")
		took := timeOf(func() {
			for relay.box.Stats().Relayed < rows {
				time.Sleep(50 * time.Millisecond)
				runtime.ReadMemStats(&memory)
				peak = max(peak, memory.HeapAlloc)
			}
		})
		for _, p := range fleet {
			p.hold(rows, "new")
		}
		b.ReportMetric(rows/took.Seconds(), "rows/s")
		b.ReportMetric(float64(peak-before)/(1<<20), "heap-growth-MiB")
	})
}

// BenchmarkManyCaches writes 2,000 rows a second for 500 caches, with Redis 2 ms away.
func BenchmarkManyCaches(b *testing.B) {
	benchOnServers(b, func(b *testing.B, w *world) {
		w.install()
		relay := w.startRelay(options{})
		relay.link.SetDistance(2 * time.Millisecond)
		var longest time.Duration
		for i, began := 0, time.Now(); i < 40; i++ {
			must(b, w.box.Add(b.Context(), w.db, keyOf500Caches(i)...))
			for time.Since(began) < time.Duration(i+1)*250*time.Millisecond {
				time.Sleep(50 * time.Millisecond)
				stats, err := w.box.ReadStats(b.Context())
				must(b, err)
				longest = max(longest, stats.Lag)
			}
		}
		b.ReportMetric(longest.Seconds()*1000, "longest-lag-ms")
	})
}

// BenchmarkIdleFleet has the server count the statements of 50 processes.
func BenchmarkIdleFleet(b *testing.B) {
	const size, window = 50, 10 * time.Second
	benchOnServers(b, func(b *testing.B, w *world) {
		count := map[outbox.Dialect]string{
			outbox.Postgres: "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()",
			outbox.MySQL:    "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'QUESTIONS'",
		}[w.dialect]
		if w.Name == mySQL.Name {
			count = strings.Replace(count, "information_schema", "performance_schema", 1)
		}
		w.install(usersWatch)
		fleet := []*process{w.startRelay(options{})}
		for len(fleet) < size {
			fleet = append(fleet, w.start(options{}))
		}
		rate := func(role func(outbox.Stats) bool, settle time.Duration) float64 {
			for _, p := range fleet[1:] {
				p.await("to take its role", role)
			}
			time.Sleep(settle)
			before := w.count(count)
			time.Sleep(window)
			return float64(w.count(count)-before) / window.Seconds()
		}
		b.ReportMetric(rate(listening, 11*time.Second), "queries/s") // PostgreSQL counts an idle connection's statements 10 s late.
		w.redis.Kill()
		b.ReportMetric(rate(following, 2*time.Second)/size, "queries/s/process-in-outage")
	})
}

// BenchmarkTriggers compares updates of a watched table with those of another, in turns.
func BenchmarkTriggers(b *testing.B) {
	const rows, singles = 100_000, 2000
	benchOnServers(b, func(b *testing.B, w *world) {
		w.addUsers(rows)
		w.exec("CREATE TABLE plain (id bigint PRIMARY KEY, name varchar(2000), team integer)", "INSERT INTO plain SELECT * FROM users")
		w.install(usersWatch)
		single, bulk := map[string]time.Duration{}, map[string]time.Duration{}
		for i := range singles {
			for _, table := range []string{"plain", "users"} {
				single[table] += timeOf(func() { w.exec(fmt.Sprintf("UPDATE %s SET name = 'one' WHERE id = %d", table, i+1)) })
			}
		}
		for _, table := range []string{"plain", "users"} {
			bulk[table] = timeOf(func() { w.exec("UPDATE " + table + " SET name = 'all'") })
			b.ReportMetric(single[table].Seconds()*1e6/singles, table+"-µs/update")
			b.ReportMetric(bulk[table].Seconds()*1e6/rows, table+"-µs/row-in-bulk")
		}
	})
}
