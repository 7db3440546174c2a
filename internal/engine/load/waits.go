package load

import (
	"slices"
	"sync"
)

// Loaders that read caches wait for flights, whose loaders may wait in turn. A loader must
// not join a flight that is waiting for it, however indirectly. It loads that key by itself
// instead, and if the keys really form a cycle, it then comes to its own and gets errOwnKey.

// waits guards the waiters of every flight in the process, since a cycle may span caches.
var waits sync.Mutex

// beginWaiting notes that c is to wait for f, unless f is already waiting for c. It reports
// whether c may wait, which a nil c always may.
func (c *Caller) beginWaiting(f *Flight) bool {
	if c == nil {
		return true
	}
	waits.Lock()
	defer waits.Unlock()
	if c.isAwaitedBy(f, map[*Caller]bool{}) {
		return false
	}
	f.waiters = append(f.waiters, c)
	return true
}

func (c *Caller) isAwaitedBy(f *Flight, seen map[*Caller]bool) bool {
	if seen[c] || c.ended.Load() {
		return false
	}
	seen[c] = true
	for _, own := range c.worksFor {
		if own == f || slices.ContainsFunc(own.waiters, func(waiter *Caller) bool { return waiter.isAwaitedBy(f, seen) }) {
			return true
		}
	}
	return false
}
