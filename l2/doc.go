// Package l2 is the tier that a fleet shares: Redis.
//
// Make one [Store] for each Redis and give it to the caches that use it. The
// store batches their commands, keeps each Redis master behind a breaker,
// carries invalidations between processes on its feed, and keeps those that
// Redis has not acknowledged in its journal until it does. [Store.Limiter]
// makes a limiter whose ceiling the whole fleet shares.
//
// # Inside the package
//
// The package owns what the data in Redis means: each cache's namespace, its
// entries and their leases, its control key and its shared filter. It uses three
// lower units. internal/redis/transport sends the commands and runs the feed,
// internal/redis/journal remembers the writes that Redis may not have, and
// internal/limit/fleet keeps a limiter to its share of a fleet's ceiling. It reaches the
// caches above it only through what they pass in when they attach.
package l2
