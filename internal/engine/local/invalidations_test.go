package local

import (
	"runtime"
	"testing"
	"time"
)

func newTagSet(hashes []uint64) *TagSet { return &NewTies(hashes).tags }

// flood invalidates more tags than the log remembers, none of them below 1000.
func flood(l *invalidationLog) {
	tags := make([]uint64, 1000)
	for round := range 2*recentTags/len(tags) + 2 {
		for i := range tags {
			tags[i] = uint64((round+1)*len(tags) + i)
		}
		l.addTags(tags)
	}
}

func TestCopyFallsToItsOwnTagsAlone(t *testing.T) {
	var l invalidationLog
	kept, early, late := newTagSet([]uint64{1, 2}), newTagSet([]uint64{1, 3}), newTagSet([]uint64{4})
	l.addTags([]uint64{3}) // This one overtakes its copy on the way to L1.
	for _, tags := range []*TagSet{kept, early, late} {
		l.watch(tags)
	}
	flood(&l)
	runtime.GC()
	l.addTags([]uint64{4})
	flood(&l)
	for tags, want := range map[*TagSet]bool{kept: false, early: true, late: true} {
		if got := l.hasTagSince(0, tags); got != want {
			t.Errorf("the copy with tags %v is invalidated: %t, want %t", tags.hashes, got, want)
		}
	}
}

func TestAnswerThatAFloodOvertakesIsNotTrusted(t *testing.T) {
	var l invalidationLog
	l.addTags([]uint64{1})
	flood(&l)
	tags := newTagSet([]uint64{1})
	before := l.hasTagSince(0, tags)
	l.watch(tags)
	if after := l.hasTagSince(0, tags); !before || !after {
		t.Errorf("it is invalidated: %t before it enters L1, and %t after; want both", before, after)
	}
	if l.hasTagSince(l.tick.Load(), tags) {
		t.Error("an answer from after the flood is invalidated")
	}
}

func TestTagIsForgottenWithItsLastCopy(t *testing.T) {
	var l invalidationLog
	kept := newTagSet([]uint64{0})
	l.watch(kept)
	for tag := range uint64(1000) {
		l.watch(newTagSet([]uint64{0, tag}))
	}
	watched := func() int {
		l.mu.RLock()
		defer l.mu.RUnlock()
		return len(l.watched)
	}
	for deadline := time.Now().Add(30 * time.Second); watched() != 1; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d tags are watched, want 1", watched())
		}
		runtime.GC()
	}
	l.addTags([]uint64{0})
	if !l.hasTagSince(0, kept) {
		t.Error("the remaining copy missed its tag")
	}
}

// BenchmarkWatchANewTag is what a tag of its own adds to a copy that enters L1.
// bytesPerTag is based on it.
func BenchmarkWatchANewTag(b *testing.B) {
	const copies = 100_000
	var before, after runtime.MemStats
	var l invalidationLog
	sets := make([]*TagSet, copies)
	runtime.GC()
	runtime.ReadMemStats(&before)
	for n := uint64(0); b.Loop(); n++ {
		sets[n%copies] = newTagSet([]uint64{n})
		l.watch(sets[n%copies])
	}
	runtime.GC()
	time.Sleep(100 * time.Millisecond) // The cleanups run.
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.HeapAlloc+after.OtherSys-before.HeapAlloc-before.OtherSys)/float64(min(b.N, copies)), "B/copy")
	runtime.KeepAlive(sets)
}
