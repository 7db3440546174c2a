package cachetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// CheckAgreement calls [Settle], and then compares with its loader every value and every "not found"
// that the processes' caches would serve as fresh, from memory or from Redis. It fails the test with a
// line for each key that disagrees, which names the fields and never a value. Processes are numbered from 1.
//
// It repairs nothing, and its loads keep to the cache's limiter. A value that is built from other
// caches is compared with one that is built from their loaders. A field that changes with every
// load, such as the time of the load, is overlooked.
//
// It returns how many answers it compared, and logs those that it could not, such as the answers
// of a cache that has only GetOrLoad. It does not look for rows that a Bloom filter lacks.
func CheckAgreement(tb testing.TB, processes ...*l2.Store) (compared int) {
	tb.Helper()
	Settle(tb, processes...)
	// All the answers are taken first, since a slow comparison would give some the time to expire.
	answers := make([][]seam.CachedAnswer, len(processes))
	for i, store := range processes {
		err := retry(func(ctx context.Context) (err error) {
			answers[i], err = seam.Reveal(store).Probe().Answers(ctx)
			return err
		}, storesAreOpen)
		if err != nil {
			tb.Fatalf("cachetest: process %d: %v", i+1, err)
		}
	}
	f := findings{wrong: map[mistake][]string{}, skipped: map[string]int{}}
	for i := range processes {
		for _, answer := range answers[i] {
			if err := f.compare(answer, i+1); err != nil {
				f.report(tb)
				tb.Fatalf("cachetest: process %d: cache %q: key %q could not be loaded: %v", i+1, answer.Cache, answer.Key, err)
			}
		}
	}
	f.report(tb)
	return f.compared
}

type findings struct {
	compared int
	wrong    map[mistake][]string // Where each was found.
	skipped  map[string]int       // How many answers, by cache and reason.
}

type mistake struct{ cache, key, difference string }

func (f *findings) compare(answer seam.CachedAnswer, process int) error {
	var difference string
	err := retry(func(ctx context.Context) (err error) {
		difference, err = answer.Compare(ctx)
		return err
	}, isOverload)
	if errors.Is(err, seam.ErrNotComparable) {
		f.skipped[fmt.Sprintf("cache %q: %v", answer.Cache, err)]++
		return nil
	}
	if err != nil {
		return err
	}
	if difference != "" {
		f.noteWrong(answer, process, difference)
	}
	f.compared++
	return nil
}

func isOverload(err error) bool { return errors.Is(err, tiered.ErrOverloaded) }

func (f *findings) noteWrong(answer seam.CachedAnswer, process int, difference string) {
	m, place := mistake{answer.Cache, answer.Key, difference}, fmt.Sprint("process ", process)
	if answer.InRedis {
		place = "Redis"
	}
	if !slices.Contains(f.wrong[m], place) {
		f.wrong[m] = append(f.wrong[m], place)
	}
}

func (f *findings) report(tb testing.TB) {
	tb.Helper()
	for _, reason := range slices.Sorted(maps.Keys(f.skipped)) {
		tb.Logf("cachetest: %s (%d answers)", reason, f.skipped[reason])
	}
	var lines []string
	for m, places := range f.wrong {
		slices.Sort(places)
		lines = append(lines, fmt.Sprintf("cache %q, key %q, in %s: %s", m.cache, m.key, strings.Join(places, " and "), m.difference))
	}
	if slices.Sort(lines); len(lines) > 0 {
		tb.Errorf("cachetest: what is cached disagrees with its loader:\n%s", strings.Join(lines, "\n"))
	}
}
