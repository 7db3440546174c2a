package l1

import "sync"

const (
	// windowShare divides a pool's budget to give what its window may always have.
	windowShare = 5
	// maxSpared is how many items in a row may escape eviction because they have been read.
	maxSpared = 64
	// maxPromotions bounds the time for which the write of a small item holds the lock. A promotion
	// frees nothing until the main space is full, so one write might otherwise move the whole window.
	maxPromotions = 1024
	// windowSample is how many items a write compares for each eviction once it may promote no more.
	windowSample = 4
)

// pool holds the items of its tenants within one budget, and the index finds them.
//
// A new item waits in the window, which is a queue. If it is read there, or its key was evicted
// not long before, it goes on to the main space when the pool needs room. Otherwise it is
// evicted, so keys that are read only once do not displace those in the main space, unless
// one is too large for the window.
//
// Ristretto chooses what leaves the main space. A pool that is too small to pay for ristretto
// evicts the oldest item there that has not been read lately.
type pool struct {
	index  index
	budget int64

	mu           sync.Mutex // It guards what follows, and is held to write to the index.
	window, main queue
	evicted      evictedKeys
	policy       *policy    // Nil until a large pool is first full.
	tenants      []*account // By their numbers. One that has left is nil.
}

// put adds an item in the place of any with its hash.
func (p *pool) put(it *item) {
	if old := p.index.find(it.id.Hash); old != nil {
		if it.setReads(old.reads()); old.isInMain() {
			it.countRead()
		}
		p.index.replace(old, it) // Readers see no gap.
		p.unlink(old)
	} else {
		if p.evicted.has(it.id.Hash) {
			it.countRead()
		}
		p.index.add(it)
	}
	p.window.push(it)
	p.count(it, 1)
	p.makeRoom(maxPromotions + int(it.cost/ristrettoItemBytes)) // A large item displaces many small ones.
}

// count tells an item's tenant that it has come, with a sign of 1, or gone.
func (p *pool) count(it *item, sign int) {
	t := p.tenants[it.owner()]
	t.entries += sign
	t.bytes += int64(sign) * int64(it.cost)
}

// makeRoom evicts until the pool is within its budget. After about so many promotions, it
// takes the rest of the room from the window.
func (p *pool) makeRoom(promotions int) {
	if p.policy != nil {
		p.policy.reportSomeReads(&p.main)
	}
	for p.needsRoom() {
		switch {
		case p.policy != nil && !p.policy.suits(p.len()):
			p.dropPolicy()
		case p.windowCanShrink() && promotions > 0:
			promotions -= p.shrinkWindow()
		case p.windowCanShrink():
			p.evictLeastReadFromWindow()
		case p.policy != nil && p.policy.hasCandidates():
			p.policy.decide(p.evictFromMain)
		case p.policy != nil || p.main.len == 0:
			// The newest item is too large for the window, so it cannot wait there to be read.
			p.promote(p.window.oldest)
		default:
			p.shrinkMain()
		}
	}
}

// needsRoom counts ristretto's idle bytes only against the window. Evicting from the main
// space would add to them.
func (p *pool) needsRoom() bool {
	return p.bytes() > p.budget || (p.windowCanShrink() && p.bytes()+p.idleBytes()+p.reservedBytes() > p.budget)
}

// reservedBytes is what a policy will take once it starts. To find that room only then, one
// write would have to evict a large part of the pool.
func (p *pool) reservedBytes() int64 {
	if p.policy != nil || p.budget < minBudgetForRistretto {
		return 0
	}
	return fixedBytesFor(p.window.len)
}

func (p *pool) windowCanShrink() bool {
	return p.window.bytes > p.budget/windowShare && p.window.len > 1
}

// dropPolicy is for a pool whose items have changed in size. They all go back to the window,
// and the next promotion starts a new policy.
func (p *pool) dropPolicy() {
	p.policy.close()
	p.policy = nil
	for p.main.len > 0 {
		it := p.main.oldest
		p.main.remove(it)
		it.state.And(^uint32(inMain))
		p.window.push(it)
	}
}

// shrinkWindow promotes the oldest items until it comes to one that has not been read, and evicts that.
// It returns how many it has promoted.
func (p *pool) shrinkWindow() (promoted int) {
	for promoted < maxSpared && p.window.oldest.reads() > 0 {
		p.promote(p.window.oldest)
		promoted++
		if !p.windowCanShrink() {
			return promoted
		}
	}
	p.evict(p.window.oldest)
	return promoted
}

// evictLeastReadFromWindow evicts one of the few oldest items. The others go round again with their reads.
func (p *pool) evictLeastReadFromWindow() {
	least := p.window.oldest
	for range min(windowSample, p.window.len) {
		if least.reads() == 0 {
			break
		}
		if p.window.oldest.reads() < least.reads() {
			least = p.window.oldest
		}
		p.window.rotate()
	}
	p.evict(least)
}

func (p *pool) promote(it *item) {
	if p.policy == nil && p.budget >= minBudgetForRistretto {
		p.policy = newPolicy(p.budget-p.budget/windowShare, p.window.len)
	}
	p.window.remove(it)
	p.main.push(it)
	reads := it.reads()
	it.state.Store(inMain | it.owner())
	if p.policy != nil {
		p.policy.nominate(it, reads)
		if len(p.policy.candidates) >= maxCandidates {
			p.policy.decide(p.evictFromMain)
		}
		p.policy.mostItems = max(p.policy.mostItems, p.main.len-len(p.policy.candidates))
	}
}

// shrinkMain is for a pool without ristretto. An item goes round again once for each of its reads.
func (p *pool) shrinkMain() {
	for range maxSpared {
		reads := p.main.oldest.reads()
		if reads == 0 {
			break
		}
		p.main.oldest.setReads(reads - 1)
		p.main.rotate()
	}
	p.evict(p.main.oldest)
}

// evictFromMain evicts an item that ristretto has let go of.
func (p *pool) evictFromMain(hash uint64) {
	if it := p.index.find(hash); it != nil && it.isInMain() { // Ristretto may name one twice.
		p.index.remove(it)
		p.main.remove(it)
		p.count(it, -1)
		p.noteEviction(it)
	}
}

func (p *pool) evict(it *item) {
	p.remove(it)
	p.noteEviction(it)
}

func (p *pool) noteEviction(it *item) {
	p.tenants[it.owner()].evictions++
	p.evicted.add(it.id.Hash, p.len())
}

// remove removes an item, which may be nil.
func (p *pool) remove(it *item) {
	if it != nil {
		p.index.remove(it)
		p.unlink(it)
	}
}

// unlink takes an item out of the window or the main space.
func (p *pool) unlink(it *item) {
	p.count(it, -1)
	if !it.isInMain() {
		p.window.remove(it)
		return
	}
	p.main.remove(it)
	if p.policy != nil {
		p.policy.forget(it)
	}
}

func (p *pool) len() int { return p.window.len + p.main.len }

func (p *pool) bytes() int64 {
	bytes := p.window.bytes + p.main.bytes
	if p.policy != nil {
		bytes += p.policy.fixedBytes + ristrettoItemBytes*int64(p.main.len)
	}
	return bytes
}

// idleBytes is what ristretto's maps still take for items that have left, since maps do not shrink.
func (p *pool) idleBytes() int64 {
	if p.policy == nil {
		return 0
	}
	return ristrettoItemBytes * int64(max(p.policy.mostItems-p.main.len, 0))
}
