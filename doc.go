// Package tiercache is the root of a tiered cache for Go services: an
// in-process tier, then Redis behind a breaker, then a rate-limited loader.
//
// It exports nothing. Start with [github.com/tiercache/tiercache/table], or for a loader of
// your own with [github.com/tiercache/tiercache/tiered].
// The tests in chaos_test.go show its main promises holding while Redis fails.
package tiercache
