// Package engine is a cache without its types. Package tiered is the typed shell over it.
//
// Go compiles generic code again for each type, in each package that can name that type. So
// nothing here has a type parameter. A key or a value is passed as an any that holds a pointer
// to it, and the shell wraps the user's functions once, to take and return those. The engine
// neither changes nor keeps a key that it is given.
//
//	reader.go    The read path. read_*.go have its steps, and warm.go uses it too.
//	inputs.go    What a value is built from. check.go compares that with an entry from Redis.
//	writer.go     Invalidations and Set.
//	listener.go  What an invalidation does to this process.
//	audit.go     The cache, as its audit sees it.
//	cache.go     The wiring of those, and of the packages below this one.
package engine
