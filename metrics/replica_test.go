package metrics_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/replica"
)

// fence reports what a test has stored in it. A real one needs a database driver.
type fence struct{ atomic.Pointer[replica.Stats] }

func (f *fence) Stats() replica.Stats {
	if s := f.Load(); s != nil {
		return *s
	}
	return replica.Stats{}
}

func TestReplicaIsJudgedByItsRecentReads(t *testing.T) {
	for _, tc := range []struct {
		stats        replica.Stats
		status, text string
	}{
		{replica.Stats{}, "healthy", "has taken no load yet"},
		{replica.Stats{OnReplica: 90, OnPrimary: 10}, "healthy", "<b>90%</b> of loads go to the replica"},
		{replica.Stats{OnReplica: 10, OnPrimary: 90, Behind: true}, "notice", "has not kept up, so 90% of loads go to the primary"},
		{replica.Stats{OnPrimary: 90, Repeated: 90}, "notice", "Queries fail on the replica"},
		{replica.Stats{OnPrimary: 1, Problem: "connection refused"}, "degraded", "connection refused"},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, standby := newCache(t, config{}), new(fence)
			collector := metrics.New(c)
			collector.AddReplica(standby, c)
			defer collector.Remove(c)
			page := collector.Handler()
			standby.Store(&tc.stats)
			expectIn(t, html(page), `class="verdict `+tc.status, tc.text)
			if tc.status != "healthy" {
				awaitDiagnosis(t, page, "primary", "the-replica-is-not-used")
				time.Sleep(time.Minute)
				expectIn(t, html(page), "Nothing is wrong", "at the last load")
			}
		})
	}
}

func TestFenceThatCachesShareIsCountedOnce(t *testing.T) {
	collector, standby := metrics.New(newCache(t, config{Name: "sessions"})), new(fence)
	collector.AddReplica(standby, newCache(t, config{Name: "orders"}), newCache(t, config{Name: "users"}))
	standby.Store(&replica.Stats{OnReplica: 7, OnPrimary: 3, Repeated: 1, Behind: true})
	scrape(t, collector).Expect(t, map[string]float64{
		"replica_reads_total fence=orders source=replica": 7, "replica_reads_total source=primary": 3,
		"replica_repeated_reads_total": 1, "replica_behind": 1, "replica_failing": 0, "cache_info fence=orders": 2,
	})
}
