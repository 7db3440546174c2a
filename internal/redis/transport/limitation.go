package transport

import (
	"slices"
	"sync"
)

// limitation is a way in which a server falls short of Redis, with what that
// costs. The server is used all the same.
type limitation string

const (
	limitAnonymous limitation = "the server does not say who it is (INFO is denied, or has no run_id or master_replid), " +
		"so this process takes its own start and each gap in its feed for a restart of Redis: " +
		"it loads older entries again, and rebuilds any filter"
	limitNoPromotions limitation = "the server's INFO does not tell a failover from a restart, " +
		"so a failover turns every entry into a miss"
	limitSharded limitation = "the address has several shards behind it, so each key takes a command of its own, " +
		"and a shard that fails over unnoticed may bring invalidated values back until their TTL"
	limitUncounted limitation = "PUBSUB NUMSUB does not count the feed's subscription, " +
		"so every round trip ends with an INFO, which costs the server more"
	limitScriptsCannotPublish limitation = "PUBLISH fails inside a script, so a Clear, a tag or an addition to the filter " +
		"takes a second round trip, and other processes find a new filter up to a second late"
	limitSharedFeed limitation = "another application seems to share this feed but not the keys (a hook that prefixes keys, or SELECT in OnConnect), " +
		"so its invalidations also evict from the caches of the same name here; give each its own Config.Prefix"
	limitSlowHandshake limitation = "a new connection takes over five times Timeout, " +
		"so a round trip that needs one times out, and a dead connection takes longer to notice"
)

// limitations is what a node's server falls short of at present.
type limitations struct {
	mu      sync.Mutex
	current []limitation
	logged  []limitation
}

// setLimitation notes whether l applies. It is logged the first time that it does.
func (n *Node) setLimitation(l limitation, applies bool) {
	s := &n.limitations
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = slices.DeleteFunc(s.current, func(other limitation) bool { return other == l })
	if !applies {
		return
	}
	s.current = append(s.current, l)
	if !slices.Contains(s.logged, l) {
		s.logged = append(s.logged, l)
		n.common.Logger.Warn("tiercache: Redis works with a limitation", "node", n.addr, "cause", string(l))
	}
}

// NoteScriptsCannotPublish names that limitation, which only a script's reply shows.
func (n *Node) NoteScriptsCannotPublish() { n.setLimitation(limitScriptsCannotPublish, true) }

// NoteSharedFeed names the limitation of a feed that brings news of other keys than ours.
func (n *Node) NoteSharedFeed() { n.setLimitation(limitSharedFeed, true) }

// Limitations describes, in a fixed order, how the server falls short of Redis.
func (n *Node) Limitations() []string {
	s := &n.limitations
	s.mu.Lock()
	defer s.mu.Unlock()
	var texts []string
	for _, l := range s.current {
		texts = append(texts, string(l))
	}
	slices.Sort(texts)
	return texts
}
