// Package heaptest measures memory for tests, which must not run in parallel with others.
package heaptest

import "runtime"

// Live returns the bytes of heap that are reachable now.
func Live() int64 {
	runtime.GC()
	runtime.GC() // A sync.Pool takes two collections to empty.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
