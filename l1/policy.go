package l1

import (
	"slices"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// ristrettoQueueBytes is what ristretto takes however few items it has.
	ristrettoQueueBytes = 400 << 10
	// minBudgetForRistretto is the smallest pool that uses ristretto. In a smaller one, the entries
	// that fit in place of its queue and its maps are worth more than its choices.
	minBudgetForRistretto = 16 << 20
	// ristrettoItemBytes is what an item takes in ristretto's two maps, just after they have doubled.
	ristrettoItemBytes = 152
	// countersPerItem sizes ristretto's sketch of how often keys are read. Since it rounds the
	// number up, each takes up to counterBytes.
	countersPerItem = 8
	counterBytes    = 6
	// candidateBytes is the room for candidates. It lets ristretto judge about a hundred at a time.
	candidateBytes = 128 << 10
	// maxCandidates bounds the time for which one write waits for ristretto.
	maxCandidates = 256
)

// policy has ristretto choose which items stay in a pool's main space. Ristretto is told only
// their hashes, their costs and their reads. The pool's lock guards all of this.
//
// Ristretto applies writes later, in a goroutine of its own. So decide waits for that, and
// afterwards ristretto has exactly the items of the main space that are not candidates.
type policy struct {
	ristretto  *ristretto.Cache[uint64, struct{}]
	sizedFor   int // The number of items.
	mostItems  int // The most that ristretto has had at once.
	fixedBytes int64
	candidates []*item // These are in the main space, but ristretto has yet to judge them.
	// losers are what ristretto has rejected or evicted. Its goroutine writes them only while decide
	// waits. Its other cause for that is expiry, and no item here has a TTL.
	losers []uint64
}

func fixedBytesFor(items int) int64 {
	return ristrettoQueueBytes + counterBytes*countersPerItem*int64(items)
}

// newPolicy returns the policy for a main space of so many bytes, in a pool with about so many items.
func newPolicy(bytes int64, items int) *policy {
	p := &policy{sizedFor: items, fixedBytes: fixedBytesFor(items)}
	lose := func(loser *ristretto.Item[struct{}]) { p.losers = append(p.losers, loser.Key) }
	// NewCache fails only for sizes below one.
	p.ristretto, _ = ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		NumCounters: countersPerItem * int64(items), MaxCost: max(bytes-p.fixedBytes-candidateBytes, 1), BufferItems: 64, IgnoreInternalCost: true,
		OnEvict: lose, OnReject: lose,
	})
	return p
}

// suits reports whether the sketch has about the right size for a full pool of so many items.
// One that is too small confuses keys, and one that is too large is slow to forget them.
func (p *policy) suits(items int) bool { return items <= 4*p.sizedFor && 4*items >= p.sizedFor }

// nominate makes a candidate of an item from the window. The miss that brought it counts as a read.
func (p *policy) nominate(it *item, reads uint32) {
	p.report(it, reads+1)
	p.candidates = append(p.candidates, it)
}

// reportSomeReads passes on the reads of the next two items of the main space. Writers do that,
// so that readers never call ristretto, and only a write makes it choose.
func (p *policy) reportSomeReads(main *queue) {
	for range min(2, main.len) {
		if reads := main.oldest.reads(); reads > 0 {
			p.report(main.oldest, reads)
			main.oldest.setReads(0)
		}
		main.rotate()
	}
}

func (p *policy) report(it *item, reads uint32) {
	for range reads {
		p.ristretto.Get(it.id.Hash)
	}
}

func (p *policy) hasCandidates() bool { return len(p.candidates) > 0 }

// decide has ristretto judge the older half of the candidates, and calls evict for each item
// that must go. The reads of the newer half may still be in ristretto's buffers.
func (p *policy) decide(evict func(hash uint64)) {
	count := (len(p.candidates) + 1) / 2
	p.ristretto.Wait() // It drops a Set if deletes have filled its queue.
	for _, it := range p.candidates[:count] {
		p.ristretto.Set(it.id.Hash, struct{}{}, int64(it.cost)+ristrettoItemBytes)
	}
	p.ristretto.Wait()
	p.candidates = slices.Delete(p.candidates, 0, count)
	for _, hash := range p.losers {
		evict(hash)
	}
	p.losers = p.losers[:0]
}

// forget is for an item that has left the main space without ristretto's say.
func (p *policy) forget(it *item) {
	if at := slices.Index(p.candidates, it); at >= 0 {
		p.candidates = slices.Delete(p.candidates, at, at+1)
	} else {
		p.ristretto.Del(it.id.Hash)
	}
}

func (p *policy) close() { p.ristretto.Close() }
