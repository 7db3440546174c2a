package transport

import (
	"regexp"
	"strconv"
	"strings"
)

// ServerInfo is what INFO says about a server, and about where its data came from.
type ServerInfo struct {
	// RunID changes whenever the server starts. It is empty if the server gives
	// no such identity, or denies INFO.
	RunID  string
	Stream string // The replication ID, which names the stream of writes that it has.
	Offset int64  // How far into that stream it is.

	// Predecessor is empty unless the server is a promoted replica. It then
	// names the stream of the former master, which it has below ForkOffset.
	Predecessor string
	ForkOffset  int64
	// BeganEmpty says that it read nothing from disk or from a master. It may have imported slots.
	BeganEmpty bool

	role               string // Empty if the server names none.
	loading, clustered bool
	// tellsPromotions says that Predecessor, ForkOffset and Offset can be relied on.
	tellsPromotions bool
	// canImport says that it has CLUSTER MIGRATION IMPORT, whose bytes Redis counts as replication.
	canImport bool
}

// miniredisInfo matches the whole INFO of miniredis, which many programs use in
// their tests. It gives no identity and needs none: having no snapshots and no
// replicas, it cannot forget an invalidation and keep the entry.
var miniredisInfo = regexp.MustCompile(
	`^# Clients\s+connected_clients:\d+\s+(# Stats\s+total_connections_received:\d+\s+total_commands_processed:\d+\s+)?$`)

func parseInfo(text string) ServerInfo {
	if miniredisInfo.MatchString(text) {
		return ServerInfo{RunID: "miniredis", tellsPromotions: true}
	}
	field := func(name string) string {
		_, rest, _ := strings.Cut(text, "\n"+name+":")
		value, _, _ := strings.Cut(rest, "\r")
		return value
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(field(name), 10, 64) // A missing field counts as zero.
		return n
	}
	id := func(name string) string {
		if strings.Trim(field(name), "0") == "" { // Zeros stand for no ID.
			return ""
		}
		return field(name)
	}
	canImport := field("cluster_enabled") == "1" && field("mem_cluster_slot_migration_input_buffer") != ""
	// A promoted replica keeps its second offset for an hour after its own last replica has left.
	// Whoever has writes to send again has long noticed the promotion by then.
	onlyImported := canImport && field("second_repl_offset") == "-1" && field("role") == "master"
	wasReplica := number("total_net_repl_input_bytes") > 0 && !onlyImported
	info := ServerInfo{
		RunID:      id("run_id"),
		Stream:     id("master_replid"),
		Offset:     number("master_repl_offset"),
		BeganEmpty: !wasReplica && field("rdb_last_load_keys_loaded") == "0" && field("aof_enabled") == "0",
		role:       field("role"),
		loading:    field("loading") == "1",
		clustered:  field("cluster_enabled") == "1",
		canImport:  canImport,
	}
	// Dragonfly has no run ID, but takes a new replication ID at each start. A
	// replica repeats its master's, so there it identifies nothing.
	if info.RunID == "" && !info.isReplica() {
		info.RunID = info.Stream
	}
	info.tellsPromotions = info.Stream != "" && field("master_repl_offset") != "" &&
		field("second_repl_offset") != "" && field("total_net_repl_input_bytes") != ""
	// A master that restarts from a snapshot has a second replication ID too.
	// Only having been a replica tells a promotion from such a restart.
	if fork := number("second_repl_offset"); info.tellsPromotions && wasReplica && fork > 0 && info.role == "master" {
		info.Predecessor, info.ForkOffset = field("master_replid2"), fork
	}
	return info
}

// Anonymous reports whether nothing in INFO would show that the server has restarted.
func (info ServerInfo) Anonymous() bool { return info.RunID == "" }

func (info ServerInfo) isReplica() bool { return info.role == "slave" || info.role == "replica" }

// continues reports whether info comes from the same server as earlier did,
// with no restart or promotion in between. It does not compare Stream, which
// also changes when a master's first replica connects.
func (info ServerInfo) continues(earlier ServerInfo) bool {
	return !info.Anonymous() && info.RunID == earlier.RunID &&
		(info.Predecessor == "" || info.Predecessor == earlier.Predecessor)
}
