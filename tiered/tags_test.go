package tiered_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/tiered"
)

func numberedTags(first, end int) []string {
	tags := make([]string, 0, end-first)
	for n := first; n < end; n++ {
		tags = append(tags, strconv.Itoa(n))
	}
	return tags
}

func TestValueMayHaveAnyNumberOfTags(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Load: db.load, Tags: func(key int, _ string) []string { return numberedTags(0, key) }})
		for _, count := range []int{32, 33, 300, 10_000, 10_001} {
			wantFresh(t, c, count, row(count))
			noError(t, c.InvalidateTags(t.Context(), "unrelated"))
			wantFresh(t, c, count, row(count))
			equal(t, "loads, which only a value past the limit repeats", db.loadsOf(count), 1+count/10_001)
			for _, tag := range numberedTags(count-1, count) {
				db.write(count, "new")
				noError(t, c.InvalidateTags(t.Context(), tag))
				wantFresh(t, c, count, "new")
			}
		}
	})
}

func TestTagEndsTheAbsenceOfARowThatCouldHaveIt(t *testing.T) {
	type article struct{ ID, Author int }
	for name, test := range map[string]struct {
		tags    func(int, *article) []string
		precise bool
	}{
		"from the key": {func(key int, a *article) []string {
			return []string{"article:" + strconv.Itoa(key), strconv.Itoa(a.Author)}
		}, true},
		"from the value": {func(_ int, a *article) []string { return []string{"article:" + strconv.Itoa(a.ID)} }, false},
		"with a panic":   {func(key int, a *article) []string { return []string{"article:" + strconv.Itoa(key*a.ID/a.ID)} }, false},
	} {
		t.Run(name, func(t *testing.T) {
			inEachTiering(t, func(t *testing.T, with func(tiered.Config[int, *article]) *tiered.Cache[int, *article]) {
				var exists atomic.Bool
				c := with(tiered.Config[int, *article]{Tags: test.tags, Load: func(_ context.Context, key int) (*article, error) {
					if !exists.Load() {
						return nil, tiered.ErrNotFound
					}
					return &article{key, 1}, nil
				}})
				wantError(t, errorOf(c.Get(t.Context(), 7)), tiered.ErrNotFound)
				exists.Store(true)
				if test.precise {
					noError(t, c.InvalidateTags(t.Context(), "article:8"))
				}
				wantError(t, errorOf(c.Get(t.Context(), 7)), tiered.ErrNotFound)
				noError(t, c.InvalidateTags(t.Context(), "article:7"))
				noError(t, errorOf(c.Get(t.Context(), 7)))
			})
		})
	}
}

func TestTagThatADeployAddsReachesEarlierEntries(t *testing.T) {
	srv, db := startRedis(t), new(database)
	withPlan := config{Load: db.load, Tags: func(key int, _ string) []string { return []string{"plan:" + strconv.Itoa(key)} }}
	earlier, later := join(t, srv, config{Load: db.load}), join(t, srv, withPlan)
	for _, key := range []int{1, 2, 3} {
		wantFresh(t, earlier, key, row(key))
	}
	wantRead(t, earlier, -1, "not found")
	wantRead(t, later, 1, "row 1 from l2")
	for _, key := range []int{1, 2, -1} {
		db.write(key, "new")
		noError(t, later.InvalidateTags(t.Context(), "plan:"+strconv.Itoa(key)))
		wantRead(t, later, key, "new from loader")
	}
	wantRead(t, later, 3, "row 3 from l2")
	db.write(3, "new")
	noError(t, later.InvalidateTags(t.Context(), append(numberedTags(0, 1000), "plan:3")...))
	wantRead(t, join(t, srv, withPlan), 3, "new from loader") // It has to ask Redis about the tag.
}

func TestValueLoadedAfterItsTagWasInvalidatedIsCached(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Load: db.load, Tags: tagged})
		noError(t, c.Clear(t.Context()))
		noError(t, c.InvalidateTags(t.Context(), "all"))
		for range 3 {
			wantFresh(t, c, 1, "row 1")
		}
		equal(t, "loads", db.calls(), 1)
	})
}

func TestInvalidatedTagOutlastsAFloodOfOthers(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Load: db.load, Tags: func(key int, _ string) []string { return [][]string{nil, {"mine"}}[key] }})
		wantRows(t, c, 0, 1)
		db.write(1, "new")
		noError(t, c.InvalidateTags(t.Context(), "mine"))
		for n := 0; n < 21_000; n += 3000 { // More than Redis or a process remembers.
			noError(t, c.InvalidateTags(t.Context(), numberedTags(n, n+3000)...))
		}
		wantFresh(t, c, 1, "new")
		wantFresh(t, c, 0, "row 0")
		equal(t, "loads of the value without tags", db.loadsOf(0), 1)
	})
}

func TestTagsAndClearTouchNoEntry(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{LoadMany: db.loadMany, Tags: tagged, L1: withoutL1})
	wantRows(t, p.Cache, span(0, 100)...)
	noError(t, p.InvalidateTags(t.Context(), "odd"))
	equal(t, "entries in Redis", entriesIn(srv), 100)
	wantRows(t, p.Cache, span(0, 100)...)
	noError(t, p.Clear(t.Context()))
	equal(t, "entries in Redis", entriesIn(srv), 100)
	wantRows(t, p.Cache, span(0, 100)...)
	wantSizes(t, db, 100, 50, 100)
}
