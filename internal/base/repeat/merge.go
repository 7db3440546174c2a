// Package repeat merges the writes that the outbox makes.
package repeat

import "github.com/tiercache/tiercache/internal/base/seam"

// maxChain is the length of the longest chain of caches, each built from the one before,
// whose writes are kept in order. The journal has the same limit.
const maxChain = 5

// Write is a change to the cache that C identifies.
type Write[C comparable] struct {
	Cache C
	seam.Change
}

// Merge turns many writes, in the order in which they were made, into few. One cache may
// be built from another, whose writes come first. Making the results one after another
// leaves both right.
func Merge[C comparable](writes []Write[C]) []Write[C] {
	var sums []Write[C]
	index := map[C]int{}
	interleaved := false
	for i, w := range writes {
		at, known := index[w.Cache]
		if !known {
			at, index[w.Cache] = len(sums), len(sums)
			sums = append(sums, Write[C]{Cache: w.Cache})
		} else if writes[i-1].Cache != w.Cache {
			interleaved = true
		}
		sums[at].Add(w.Change)
	}
	// Merging has lost the order of caches that took turns. Nobody knows which of them form
	// a chain, so they all go again: each pass puts one more cache of any chain right.
	passes := 1
	if interleaved {
		passes = min(len(sums), maxChain)
	}
	var merged []Write[C]
	for range passes {
		merged = append(merged, sums...)
	}
	if len(writes) < len(merged) {
		return writes
	}
	return merged
}
