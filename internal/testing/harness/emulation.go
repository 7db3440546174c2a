package harness

import (
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// Emulation is the edits that make a real Redis behave like another server.
type Emulation []redistest.Edit

// NoRunID has the INFO of Dragonfly: a replication ID, and no run ID or offsets.
func NoRunID() Emulation {
	return Emulation{redistest.WithoutInfoFields("run_id", "master_replid2", "master_repl_offset",
		"second_repl_offset", "total_net_repl_input_bytes", "rdb_last_load_keys_loaded", "aof_enabled")}
}

// NoIdentity answers INFO with nothing that would change at a restart.
func NoIdentity() Emulation { return append(NoRunID(), redistest.WithoutInfoFields("master_replid")) }

// InfoDenied refuses INFO, as an access policy may.
func InfoDenied() Emulation {
	const denial = "NOPERM this user has no permissions to run the 'info' command"
	return Emulation{redistest.Refuse(denial, "info"), redistest.RefuseInScripts(denial, "info")}
}

// ShardsBehindOneAddress refuses scripts across slots, as Redis Enterprise does.
func ShardsBehindOneAddress() Emulation {
	return Emulation{redistest.RefuseAcrossSlots("mget", "del")}
}

// NoPublishInScripts refuses PUBLISH inside a script, as ElastiCache Serverless
// does if the script's keys are in another slot than the channel.
func NoPublishInScripts() Emulation {
	return Emulation{redistest.RefuseInScripts("ERR Script attempted to access keys that do not hash to the same slot", "publish")}
}

// UncountedSubscribers answers PUBSUB NUMSUB with 0, as a proxy may that keeps
// subscriptions for itself.
func UncountedSubscribers() Emulation {
	return Emulation{func(r *redistest.Request) {
		if r.Is("pubsub", "numsub") {
			r.EditReply(func(reply *redistest.Reply) { reply.Items[1].Text = "0" })
		}
	}}
}

// SlowHandshake holds up the first command of each connection.
func SlowHandshake(d time.Duration) Emulation {
	return Emulation{func(r *redistest.Request) {
		if r.Is("hello") {
			time.Sleep(d)
		}
	}}
}
