package l2

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// maxStranded is the most leases that wait to be given back. Further ones run out by themselves.
const maxStranded = 16 * transport.MaxTripOps

// strandedLeases gives back, in the background, the leases that this process holds
// and no load is using. A short stall of Redis leaves such leases: a grant's reply
// is late or lost, or a result cannot be stored. Every reader of those keys would
// wait for the rest of LeaseTTL.
type strandedLeases struct {
	added task.Signal

	mu     sync.Mutex
	leases []strandedLease
}

type strandedLease struct {
	release       *transport.Command
	entryKey      string
	token         string    // Only its nonce is known if no reply came.
	grantDeadline mono.Time // Until then, a release may arrive before the grant does.
	endsBy        mono.Time // By then it has run out.
}

func newStrandedLeases() *strandedLeases { return &strandedLeases{added: task.NewSignal()} }

// giveBackLater takes over the lease that token holds on an entry.
func (ns *namespace) giveBackLater(entryKey, token string) { ns.strand(entryKey, token, mono.Now()) }

// giveBackUnusedGrant takes an acquire op that has given its caller no lease, and
// gives back any that it may have taken all the same.
func (ns *namespace) giveBackUnusedGrant(op *transport.Op) {
	if op.Nonce == 0 || op.Outcome() == transport.Rejected {
		return
	}
	nonce := string(nonceBytes(op.Nonce))
	switch {
	case op.Err != nil: // The token is unknown, and the script may even be yet to run.
		ns.strand(op.Key, nonce, mono.Now().Add(acquireTimeouts*ns.cfg.Timeout))
	case op.Reply == "": // The reply came from a server that is not believed.
		ns.giveBackLater(op.Key, string(grantedToken(op)))
	default:
		// go-redis sends a command again if its connection breaks. The second run
		// then finds the lease of the first.
		if holder := format.ParseHead(op.Reply).Token; holder != grantedToken(op) && strings.HasSuffix(string(holder), nonce) {
			ns.giveBackLater(op.Key, string(holder))
		}
	}
}

func (ns *namespace) strand(entryKey, token string, grantDeadline mono.Time) {
	ns.stranded.add(strandedLease{ns.commands.release, entryKey, token, grantDeadline, grantDeadline.Add(ns.cfg.LeaseTTL)})
	ns.stranded.added.Raise()
}

func (s *strandedLeases) add(leases ...strandedLease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases = append(s.leases, leases[:min(len(leases), maxStranded-len(s.leases))]...)
}

// takeLive empties the list, and returns the leases that may not have run out yet.
func (s *strandedLeases) takeLive() []strandedLease {
	s.mu.Lock()
	defer s.mu.Unlock()
	leases, now := s.leases, mono.Now()
	s.leases = nil
	return slices.DeleteFunc(leases, func(l strandedLease) bool { return l.endsBy < now })
}

func (s *strandedLeases) loop(ctx context.Context, t *transport.Transport) {
	backoff := minRetryPause
	for s.added.Wait(ctx, transport.HealthyInterval) {
		if s.giveBack(ctx, t) {
			backoff = minRetryPause
			continue
		}
		task.Sleep(ctx, backoff)
		backoff = min(2*backoff, transport.HealthyInterval)
		s.added.Raise()
	}
}

// giveBack makes one attempt at each lease, and reports whether none needs another.
func (s *strandedLeases) giveBack(ctx context.Context, t *transport.Transport) bool {
	leases, began := s.takeLive(), mono.Now()
	ops := make([]transport.Op, len(leases))
	for i, l := range leases {
		ops[i] = transport.Op{Command: l.release, Key: l.entryKey, Arg: l.token}
	}
	if t.Run(ctx, ops) != nil {
		return false
	}
	var left []strandedLease
	for i, l := range leases {
		if op := &ops[i]; op.Err != nil || (op.Reply == "" && began < l.grantDeadline) {
			left = append(left, l)
		}
	}
	s.add(left...)
	return len(left) == 0
}
