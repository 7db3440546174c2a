package tiered_test

import (
	"context"
	"errors"
	"iter"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/tiered"
)

// fileKey gives a few rare keys one text.
type fileKey struct{ Dir, Name string }

func (k fileKey) MarshalText() ([]byte, error) { return []byte(path.Join(k.Dir, k.Name)), nil }

func (k *fileKey) UnmarshalText(text []byte) error {
	dir, name := path.Split(string(text))
	*k = fileKey{strings.TrimSuffix(dir, "/"), name}
	return nil
}

func TestKeysThatATextMergesGetTheirOwnValues(t *testing.T) {
	srv, cfg := startRedis(t), tiered.Config[fileKey, string]{Load: spell[fileKey]}
	a, b := join(t, srv, cfg), join(t, srv, cfg)
	wantValue(t, a.Cache, fileKey{"a", "b"}, spelled(fileKey{"a", "b"}))
	wantNoWarning(t, a.Stats())
	for _, p := range []process[fileKey, string]{a, b, a} {
		for _, key := range []fileKey{{"a", ""}, {"", "a"}, {"a/", "."}, {"a", "b"}, {"", "a/b"}} {
			wantValue(t, p.Cache, key, spelled(key))
			wantValue(t, p.Cache, key, spelled(key))
		}
	}
	wantWarning(t, a.Stats(), "fileKey", "UnmarshalText", "Normalize")
}

// upperRows is a table that finds its rows in any case, and has none for "winter".
func upperRows(_ context.Context, keys []string) (map[string]string, error) {
	rows := map[string]string{}
	for _, key := range keys {
		if key = strings.ToUpper(key); key != "WINTER" {
			rows[key] = "row " + key
		}
	}
	return rows, nil
}

func TestKeyWhoseRowCameUnderAnotherSpellingFailsAlone(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, tiered.Config[string, string]{LoadMany: upperRows})
		got, err := c.GetMany(t.Context(), []string{"FALL", "spring", "winter", "SUMMER"})
		failed, _ := errors.AsType[*tiered.BatchError[string]](err)
		if len(got) != 2 || failed == nil || len(failed.Failed) != 1 {
			t.Fatalf("GetMany = %v, %v; want two rows and one error", got, err)
		}
		wantError(t, failed.Failed["spring"], tiered.ErrInvalidKey, "Normalize")
		got, err = c.GetMany(t.Context(), []string{"may", "MAY"}) // The one row seems to be asked for.
		wantError(t, err, tiered.ErrInvalidKey, "1 of the keys")
		equal(t, "the row", got["MAY"], "row MAY")
		for range 50 { // It is not cached, and says nothing about the database.
			wantError(t, errorOf(c.Get(t.Context(), "spring")), tiered.ErrInvalidKey)
		}
		wantValue(t, c, "AUTUMN", "row AUTUMN")
	})
}

func TestIntegerHasNoOtherSpelling(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadMany: func(context.Context, []int) (map[int]string, error) { return map[int]string{1: "a", 2: "b"}, nil }})
		wantError(t, errorOf(c.Get(t.Context(), 3)), tiered.ErrNotFound)
	})
}

type slot struct {
	Room string
	At   time.Time
}

func TestInvalidationReachesTheSameInstantInEveryZone(t *testing.T) {
	instant := time.Date(2026, 3, 1, 12, 0, 0, 500, time.UTC)
	var keys []slot
	for _, offset := range []int{0, 19800, -3600} {
		keys = append(keys, slot{"a:T", instant.In(time.FixedZone("", offset))})
	}
	inEachTiering(t, func(t *testing.T, with func(tiered.Config[slot, int64]) *tiered.Cache[slot, int64]) {
		var version atomic.Int64
		c := with(tiered.Config[slot, int64]{Load: func(context.Context, slot) (int64, error) { return version.Load(), nil }})
		other := slot{"a:T", keys[1].At.Add(1)}
		wantValue(t, c, other, 0)
		for _, written := range keys {
			for _, write := range []func() error{
				func() error { return c.Invalidate(t.Context(), written) },
				func() error { return c.Set(t.Context(), written, version.Load()) },
			} {
				version.Add(1)
				noError(t, write())
				for _, key := range keys {
					wantValue(t, c, key, version.Load())
				}
			}
		}
		wantValue(t, c, other, 0)
	})
}

func TestTextOfATimeReachesEveryZone(t *testing.T) {
	var version atomic.Int64
	p := join(t, startRedis(t), tiered.Config[time.Time, int64]{Load: func(context.Context, time.Time) (int64, error) { return version.Load(), nil }})
	key := time.Date(2026, 3, 1, 17, 30, 0, 0, time.FixedZone("IST", 19800))
	wantValue(t, p.Cache, key, 0)
	version.Add(1)
	noError(t, p.store.Invalidate(t.Context(), "c", "2026-03-01T12:00:00Z"))
	wantValue(t, p.Cache, key, 1)
}

func onlyKey[K comparable](key K) *bloom.Config[K] {
	return &bloom.Config[K]{VerifyRate: off, Keys: func(context.Context) iter.Seq2[K, error] {
		return func(yield func(K, error) bool) { yield(key, nil) }
	}}
}

func TestFilterKnowsAnInstantInEveryZone(t *testing.T) {
	bubble(t, func(t *testing.T) {
		in := func(offset int) time.Time { return time.Unix(1e9, 0).In(time.FixedZone("", offset)) }
		c := open(t, tiered.Config[time.Time, int]{Bloom: onlyKey(in(3600)), Load: func(context.Context, time.Time) (int, error) { return 1, nil }})
		noError(t, c.WaitReady(t.Context()))
		for _, offset := range []int{0, 3600, 7200} {
			wantValue(t, c, in(offset), 1)
		}
		wantError(t, errorOf(c.Get(t.Context(), in(7200).Add(1))), tiered.ErrNotFound)
	})
}

func TestNormalizeGivesEveryCallOneSpelling(t *testing.T) {
	var version atomic.Int64
	cfg := tiered.Config[string, int64]{
		Normalize: strings.ToLower, Bloom: onlyKey("Spring"),
		LoadMany: func(_ context.Context, keys []string) (map[string]int64, error) {
			equal(t, "the keys that the loader is given", strings.Join(keys, ","), "spring")
			return map[string]int64{"SPRING": version.Add(1)}, nil
		},
	}
	p := join(t, startRedis(t), cfg)
	got, err := p.GetMany(t.Context(), []string{"sPring"})
	noError(t, err)
	equal(t, "the value under the caller's spelling", got["sPring"], 1)
	wantValue(t, p.Cache, "SPRING", 1)
	noError(t, p.Invalidate(t.Context(), "SPring"))
	wantValue(t, p.Cache, "spring", 2)
	noError(t, p.store.Invalidate(t.Context(), "c", "SPRINg"))
	noError(t, errorOf(p.Warm(t.Context(), onlyKey("sprinG").Keys(t.Context()), options{})))
	res, found := p.Peek(t.Context(), "Spring")
	equal(t, "Peek", [2]any{res.Value, found}, [2]any{int64(3), true})
	noError(t, p.Set(t.Context(), "spRing", 9))
	got, err = p.GetMany(t.Context(), []string{"spring", "SPRING"})
	noError(t, err)
	equal(t, "the values of two spellings", [2]int64{got["spring"], got["SPRING"]}, [2]int64{9, 9})
}
