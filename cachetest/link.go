package cachetest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

// Link is a TCP proxy that stands for the network between Redis and those who dial its address.
// Its faults add up, and last until Heal.
type Link struct {
	tb   testing.TB
	link *redistest.Link
}

// Addr returns the address to dial in place of the server's.
func (l *Link) Addr() string { return l.link.Addr() }

// Client is [Redis.Client] through the link.
func (l *Link) Client() *redis.Client { return l.link.Client() }

// Store is [Redis.Store] through the link.
func (l *Link) Store(cfg l2.Config) *l2.Store {
	l.tb.Helper()
	return newStore(l.tb, l.Client(), cfg)
}

// Cut closes every connection, and refuses new ones.
func (l *Link) Cut() { l.link.Cut() }

// Delay adds d to every round trip.
func (l *Link) Delay(d time.Duration) { l.link.Delay(d) }

// Blackhole keeps connections open, and accepts new ones, but loses their bytes. They never work
// again, even after Heal, as when a firewall has forgotten them.
func (l *Link) Blackhole() { l.link.Blackhole() }

// DropReplies lets commands run, and loses what Redis sends back.
func (l *Link) DropReplies() { l.link.DropReplies() }

// HoldFeed holds back the news of other processes' invalidations, while commands still work.
// Heal delivers it.
func (l *Link) HoldFeed() { l.link.HoldFeed() }

// Heal ends every fault.
func (l *Link) Heal() {
	l.tb.Helper()
	l.link.Heal()
}
