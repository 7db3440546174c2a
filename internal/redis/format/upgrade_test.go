package format_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// In these tests, the code is the older of two releases that share a Redis.

func TestNewerEntryIsAMissThatInvalidationsReach(t *testing.T) {
	s := newShop(t)
	s.openAndWait()
	for _, name := range entries {
		newer := readGolden(t, name).newer()
		s.server.Do("SET", entryKey, newer)
		s.want(42, "loaded from loader")

		s.server.Do("SET", entryKey, newer)
		s.must(s.Invalidate(t.Context(), 42))
		wantEqual(t, name+" after Invalidate", s.raw(entryKey), "")
	}
}

func TestSlowLoadDoesNotOverwriteANewerEntry(t *testing.T) {
	s := newShop(t)
	s.openAndWait()
	newer := readGolden(t, "entry-value").newer()
	s.loading = func() { s.rdb.Set(t.Context(), entryKey, newer, 0) }
	s.want(42, "loaded from loader")
	wantEqual(t, "the entry", s.raw(entryKey), newer)
}

func TestMessageThatIsNotUnderstoodEndsTheTrustInL1(t *testing.T) {
	s := newShop(t)
	s.openAndWait()
	g := readGolden(t, "message-keys")
	for name, message := range map[string]string{"version": g.newer(), "topic": g.with(3, "z"), "body": g.bytes + "\x00"} {
		s.await(42, s.status+" from l1")
		s.status = name
		s.server.Do("DEL", entryKey)
		s.server.Do("PUBLISH", channel, message)
		s.await(42, name)
	}
}

func TestNewerFilterHidesNothingAndIsLeftAloneUntilAWrite(t *testing.T) {
	s := newShop(t)
	s.stock()
	s.openAndWait()
	s.want(8, "not found")
	newer := readGolden(t, "filter").newer()
	s.server.Do("SET", filterKey, newer)
	s.server.Do("PUBLISH", channel, readGolden(t, "message-filter").bytes)
	s.await(8, "loaded")
	time.Sleep(1200 * time.Millisecond) // A missing filter would be rebuilt by now.
	wantEqual(t, "the filter", s.raw(filterKey), newer)
	wantEqual(t, "scans", s.scans.Load(), 0)

	// The older release cannot add a key to it, and without the key it would hide a row.
	s.must(s.Invalidate(t.Context(), 9))
	redistest.Eventually(t, "a filter of this version", func() bool { return strings.HasPrefix(s.raw(filterKey), "tf\x01") })
}

func TestFieldsAddedToTheControlKeyAreKept(t *testing.T) {
	s := newShop(t)
	s.stock()
	s.server.Do("HSET", controlKey, "novelty", "kept")
	s.openAndWait()
	s.want(42, "paid from l2")
	s.must(s.Clear(t.Context()))
	wantEqual(t, "the field", s.server.Do("HGET", controlKey, "novelty"), "kept")
}

func TestNewerControlKeyIsLeftAloneAndItsEntriesAreNotTrusted(t *testing.T) {
	for name, running := range map[string]bool{"found at the start": false, "written later": true} {
		t.Run(name, func(t *testing.T) {
			s, ctx := newShop(t), t.Context()
			s.stock()
			if running {
				s.openAndWait()
				s.want(42, "paid from l2")
			}
			// It may record a Clear, in a way that this release cannot read.
			s.server.Do("HSET", controlKey, "format", 2)
			newer := s.rdb.HGetAll(ctx, controlKey).Val()
			if !running {
				s.open()
			}
			s.await(42, "loaded")
			wantEqual(t, "Problem", strings.Contains(s.Stats().L2.Problem, "later format"), true)

			s.must(s.Invalidate(ctx, 7))
			s.must(s.store.Flush(ctx))
			wantEqual(t, "the invalidated entry", s.raw(absentKey), "")
			s.must(s.Clear(ctx))
			wantEqual(t, "JournalDepth", s.Stats().L2.JournalDepth, 1)
			wantEqual(t, controlKey, s.rdb.HGetAll(ctx, controlKey).Val(), newer)

			s.server.Do("DEL", controlKey) // The last step of a rollback.
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			s.must(s.store.Flush(ctx))
			s.must(s.WaitReady(ctx))
			s.want(42, "loaded from loader")
		})
	}
}
