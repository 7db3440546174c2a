// Package tiered is a cache that serves as a service's data-access layer. It
// keeps reads fast, keeps them right around writes, and keeps the database
// alive when Redis dies.
//
// # Reading
//
// A read goes through these steps until one has an answer:
//
//	L1 ─► filter ─► L2 ─► flight ─► limiter ─► lease ─► loader
//	                        no answer? ─► last good value ─► substitute ─► error
//
// L1 is in the process and L2 is Redis; a cache may have either or both. Callers
// that miss the same key share one flight, and processes share one lease, so a
// key is loaded once. The limiter is the database's ceiling, whatever has failed.
// A value that has just expired is served as stale while one rebuild runs.
// Trouble with Redis is never a read's error.
//
// # Writing
//
// Commit, then call [Cache.Invalidate], for inserts as well as updates and
// deletes. Once it returns, no read that starts in this process gets the older
// value, and other processes drop theirs within the lag of a Redis message. If
// Redis is failing, the invalidation is kept and delivered when it is back.
// [Cache.GetStrict] does not lag, so a user sees their own write in any process.
// Package outbox covers the writes that never call Invalidate.
//
// # Keys and values
//
// A key is a string, an integer, a boolean, a type with MarshalText and
// UnmarshalText, or a struct or array of those. Its text is at most 1,024 bytes.
// Keys appear in errors and in [Stats]; values never do.
//
// A read gives a value equal to the loader's, from whichever tier, and it is the
// caller's own to change unless [Config.Shared] is set.
//
// # Loaders
//
// A load serves many callers, so its context has neither their cancellation nor,
// unless [Config.LoadContext] says so, their values. A loader says "no such row"
// with [ErrNotFound] or sql.ErrNoRows. Any other error, or a panic, reaches the
// callers and is not cached. A loader may read other keys and caches through the
// context that it was given. Its value then ends whenever one of those answers does,
// unless it reads them under [Untracked].
package tiered
