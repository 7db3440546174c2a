//go:build topology

package redistest

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

// replicaUser is who replicas log in as. Disabling it on a master stops
// replication and nothing else.
const replicaUser = "replica"

// startReplicable starts a server that can be a master or a replica, and syncs without delay.
func startReplicable(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return Start(tb, slices.Concat([]string{
		"--user", replicaUser, "on", "nopass", "~*", "&*", "+@all",
		"--masteruser", replicaUser,
		"--masterauth", replicaUser,
		"--repl-diskless-sync-delay", "0",
		"--repl-ping-replica-period", "1",
	}, args)...)
}

// StopReplication disconnects this master's replicas and keeps them out, so
// later writes exist only here. It lasts until ResumeReplication or a restart.
//
// Sentinel will not promote a replica that lost its master more than ten
// seconds before the master died, so kill the master within that time.
func (s *Server) StopReplication() {
	s.tb.Helper()
	s.Do("ACL", "SETUSER", replicaUser, "off")
	s.Do("CLIENT", "KILL", "TYPE", "replica")
}

// ResumeReplication lets the replicas back in. They retry once a second.
func (s *Server) ResumeReplication() {
	s.tb.Helper()
	s.Do("ACL", "SETUSER", replicaUser, "on")
}

// awaitReplica waits until replica has every write that s has taken so far.
func (s *Server) awaitReplica(replica *Server) {
	s.tb.Helper()
	offset := s.infoInt("master_repl_offset")
	Eventually(s.tb, replica.addr+" to catch up with "+s.addr, func() bool {
		return replica.follows(s) && replica.infoInt("slave_repl_offset") >= offset &&
			strings.Contains(s.text("INFO", "replication"), "port="+replica.port()+",state=online")
	})
}

func (s *Server) follows(master *Server) bool {
	s.tb.Helper()
	return s.Info("master_port") == master.port() && s.Info("master_link_status") == "up"
}

func (s *Server) isMaster() bool {
	s.tb.Helper()
	return s.Info("role") == "master"
}

func (s *Server) infoInt(field string) int64 {
	s.tb.Helper()
	n, err := strconv.ParseInt(s.Info(field), 10, 64)
	s.check(err)
	return n
}

func (s *Server) port() string { return strings.TrimPrefix(s.addr, loopback+":") }

// answering returns the servers that are neither dead nor frozen.
func answering(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.process.frozen || !s.process.alive()
	})
}

func addrs(servers []*Server) []string {
	list := make([]string, len(servers))
	for i, s := range servers {
		list[i] = s.addr
	}
	return list
}
