// Package redistest runs real Redis servers for tests, and breaks them on request.
// Package cachetest is its public face, so neither it nor its tests may import more than go-redis.
//
// [Start] runs one server, which a test can kill, freeze and restart. A [Link]
// stands between one party and a server, and fails for that party alone. A
// [Relay] edits commands and replies, to emulate a server that is not quite Redis.
// StartSentinel and StartCluster, behind the build tag "topology", run
// replicated and sharded deployments.
//
// The program is $TIERCACHE_REDIS_SERVER if that is set, and otherwise
// redis-server on the path. Redis 7.0 or later and Valkey both work.
//
// Everything listens on loopback and ends with the test. A failure is reported
// with Fatal on the test that started the server, so call whatever can fail
// from that test's goroutine.
package redistest
