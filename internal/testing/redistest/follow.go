package redistest

import "net"

// Follow makes s a replica, and waits until it has master's data.
func (s *Server) Follow(master *Server) {
	s.tb.Helper()
	s.FollowAt(master, master.Addr())
}

// FollowAt is Follow through another address of master's, such as a Link's.
func (s *Server) FollowAt(master *Server, addr string) {
	s.tb.Helper()
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		s.tb.Fatal(err)
	}
	master.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0")
	s.Do("REPLICAOF", host, port)
	Eventually(s.tb, "the replica to sync", func() bool { return s.Info("master_link_status") == "up" })
}
