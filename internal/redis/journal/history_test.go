package journal

import (
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/internal/base/mono"
)

func newJournalAndLog() (*Journal, *FailoverLog) {
	return new(Journal), new(FailoverLog)
}

func TestHistoryIsReplayedByKeyUpToItsLimitAndAsAClearPastIt(t *testing.T) {
	for _, n := range []int{maxHistory, maxHistory + 1} {
		var h History
		j, log := newJournalAndLog()
		for i := range n {
			h.Record(j, Item{Drop, strconv.Itoa(i)})
		}
		h.Seal("old", 100, mono.Now())
		log.Keep(&h)
		log.Replay(Promotion{Stream: "old", ForkOffset: 50}) // The successor has none of it.

		wantKeys, wantClear := n, n > maxHistory
		if wantClear {
			wantKeys = 0
		}
		if keys, cleared := j.invalidations(), j.Holds(ClearItem); keys != wantKeys || cleared != wantClear {
			t.Errorf("after %d items the journal has %d keys and Clear = %v, want %d and %v", n, keys, cleared, wantKeys, wantClear)
		}
	}
}

func TestFailoverReplaysWhatTheNewMasterMayLack(t *testing.T) {
	early, late, unsealed := Item{Drop, "early"}, Item{Drop, "late"}, Item{Drop, "unsealed"}
	for name, tc := range map[string]struct {
		next Promotion
		want map[Item]bool
	}{
		"a replica that kept up":    {Promotion{"old", 201}, map[Item]bool{unsealed: true}},
		"a replica that lagged":     {Promotion{"old", 200}, map[Item]bool{late: true, unsealed: true}},
		"another master's follower": {Promotion{"other", 999}, map[Item]bool{early: true, late: true, unsealed: true}},
	} {
		var h History
		j, log := newJournalAndLog()
		for i, item := range []Item{early, late} {
			h.Record(j, item)
			h.Cut()
			h.Seal("old", int64(100*(i+1)), mono.Now())
		}
		h.Record(j, unsealed)
		log.Keep(&h)
		log.Replay(tc.next)

		for _, item := range []Item{early, late, unsealed} {
			if j.Holds(item) != tc.want[item] {
				t.Errorf("%s: Holds(%q) = %v, want %v", name, item.Text, j.Holds(item), tc.want[item])
			}
		}
		if log.Replays() != 1 {
			t.Errorf("%s: Replays = %d, want 1", name, log.Replays())
		}
		if h.Record(j, early) {
			t.Errorf("%s: the history took an acknowledgement after its replay", name)
		}
	}
}

func TestFailoverLogIsBounded(t *testing.T) {
	j, log := newJournalAndLog()
	for i := range maxEnded + 1 {
		if j.invalidations() != 0 {
			t.Fatalf("%d histories were replayed without a promotion", i)
		}
		h := new(History)
		h.Record(j, Item{Drop, strconv.Itoa(i)})
		log.Keep(h)
		log.ReplayIfFull()
	}
	if j.invalidations() != maxEnded+1 || len(log.ended) != 0 {
		t.Errorf("%d keys were replayed and %d histories kept, want %d and none", j.invalidations(), len(log.ended), maxEnded+1)
	}
}
