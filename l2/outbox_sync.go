package l2

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// syncLink implements seam.SyncLink, where its methods are described.
type syncLink struct {
	outboxLink
	hear      func(text string)
	broadcast *transport.Announcement
}

func (s *store) StartSync(hear func(text string), work func(context.Context, seam.SyncLink)) bool {
	b := s.backend
	l := &syncLink{
		outboxLink: outboxLink{backend: b, namespaces: s.namespaces, holds: map[*namespace]*outboxHolds{}},
		hear:       hear,
		broadcast:  &transport.Announcement{Head: format.MessageHead(format.TopicKeys, b.origin, format.NoCache)},
	}
	return b.tasks.Go(func() {
		b.syncLinks.add(l)
		defer b.syncLinks.remove(l)
		defer l.ReleaseAll()
		work(b.tasks.Context(), l)
	})
}

// Deliver makes the writes side by side, so that they share round trips.
func (l *syncLink) Deliver(ctx context.Context, changes map[string]seam.Change) bool {
	var failed atomic.Bool
	var sending sync.WaitGroup
	for cache, change := range changes {
		ns, err := l.namespaces.getOrCreate(cache)
		if err != nil {
			continue // The store has no room for another name, which the relay reports.
		}
		sending.Go(func() {
			if delivered, _ := ns.write(ctx, change); !delivered {
				failed.Store(true)
			}
		})
	}
	sending.Wait()
	return !failed.Load()
}

func (l *syncLink) Holding() bool {
	for _, holds := range l.holds {
		if !holds.Empty() {
			return true
		}
	}
	return false
}

func (l *syncLink) Reachable(ctx context.Context) bool {
	return !l.transport.Bypassed() && l.firstContact.wait(ctx) && l.Healthy()
}

func (l *syncLink) Timeout() time.Duration {
	if l.transport.Bypassed() {
		return 0
	}
	return l.cfg.Timeout
}

func (l *syncLink) Broadcast(ctx context.Context, texts ...string) bool {
	ops := make([]transport.Op, len(texts))
	for i, text := range texts {
		// Every process listens to every master, so any key will do.
		ops[i] = transport.Op{Command: announceCommand, Key: l.channel, Announce: l.broadcast, Arg: string(format.AppendKey(nil, text))}
	}
	return l.transport.Run(ctx, ops) == nil && !slices.ContainsFunc(ops, func(op transport.Op) bool { return op.Err != nil })
}

// hearBroadcast passes on what some process has given to Broadcast.
func (b *backend) hearBroadcast(texts []string) {
	for _, l := range b.syncLinks.all() {
		for _, text := range texts {
			l.hear(text)
		}
	}
}
