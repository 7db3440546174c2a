package redistest

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Link is a TCP proxy that stands for one party's network path to a server.
// Faults add up and last until Heal. Its methods are safe for concurrent use.
type Link struct {
	tb     testing.TB
	addr   string
	target string
	wg     sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener // nil while cut
	conns    map[*conn]struct{}
	faults   faults
	distance time.Duration
	holds    []*hold // not yet matched, oldest first
	ended    bool
}

type faults struct {
	blackhole   bool
	dropReplies bool
	cutFeed     bool
	feedHeld    chan struct{} // nil unless the feed is held; closed by Heal
	delay       time.Duration
}

// hold stops one request, or its reply, until it is released.
type hold struct {
	match    []byte
	reply    bool
	held     chan struct{}
	released chan struct{}
}

// NewLink starts a proxy to addr, which lasts until the test ends.
func NewLink(tb testing.TB, addr string) *Link {
	tb.Helper()
	l := &Link{tb: tb, addr: reservePort(tb).addr(), target: addr, conns: map[*conn]struct{}{}}
	tb.Cleanup(func() {
		l.mu.Lock()
		l.ended = true
		l.mu.Unlock()
		l.Cut()
		l.wg.Wait()
	})
	l.Heal()
	return l
}

// Addr returns the address that the party dials in place of the server's.
func (l *Link) Addr() string { return l.addr }

// Client returns a new client through the link, on go-redis's default options.
// It is closed with the test.
func (l *Link) Client() *redis.Client {
	return closeWith(l.tb, redis.NewClient(&redis.Options{Addr: l.addr}))
}

// Cut closes every connection and refuses new ones. Whatever was held or delayed is lost.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener != nil {
		forking.RLock()
		_ = l.listener.Close()
		forking.RUnlock()
		l.listener = nil
	}
	for c := range l.conns {
		c.cut()
	}
}

// Blackhole keeps connections open, and accepts new ones, but their bytes
// vanish both ways. They never work again, even after Heal, as when a firewall
// has forgotten them.
func (l *Link) Blackhole() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.blackhole = true
	for c := range l.conns {
		c.blackholed = true
	}
}

// DropReplies lets commands reach the server and drops what it sends back. A
// new go-redis connection gets no further than its handshake, so use a client
// that has already connected. Heal closes the connections that lost a reply,
// which would otherwise pair later replies with the wrong commands.
func (l *Link) DropReplies() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.dropReplies = true
}

// Delay adds d to every round trip, half in each direction, without limiting throughput.
func (l *Link) Delay(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.delay = d
}

// SetDistance is like Delay, but it is no fault: Heal leaves it, and Delay adds to it.
func (l *Link) SetDistance(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.distance = d
}

// CutFeed closes the connections that have subscribed, and any that tries to.
func (l *Link) CutFeed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.cutFeed = true
	for c := range l.conns {
		if c.subscriber {
			c.cut()
		}
	}
}

// HoldFeed holds back all that the server sends to subscribers, pongs and
// acknowledgements included. Heal delivers it in order.
func (l *Link) HoldFeed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.faults.feedHeld == nil {
		l.faults.feedHeld = make(chan struct{})
	}
}

// Heal ends every fault. It does not release HoldNext or HoldNextReply.
func (l *Link) Heal() {
	l.tb.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.faults.feedHeld != nil {
		close(l.faults.feedHeld)
	}
	l.faults = faults{}
	for c := range l.conns {
		if c.lostReply && !c.blackholed {
			c.cut()
		}
	}
	if l.listener != nil || l.ended {
		return
	}
	listener, err := net.Listen("tcp", l.addr)
	if err != nil {
		l.tb.Fatalf("redistest: link to %s: %v", l.target, err)
	}
	l.listener = listener
	l.wg.Go(func() { l.accept(listener) })
}

// HoldNext stops the next client write that contains substr, and whatever
// follows it on that connection. The match is exact, and go-redis writes
// command names in lower case. held is closed once the write is stopped.
//
// release sends it on, even if the client has hung up since: that is how a
// command runs late. Called before a match, release cancels the hold. It may
// be called more than once.
func (l *Link) HoldNext(substr string) (held <-chan struct{}, release func()) {
	return l.addHold(substr, false)
}

// HoldNextReply is HoldNext for the reply: the write reaches the server, and
// held is closed once the server has begun to answer it.
func (l *Link) HoldNextReply(substr string) (held <-chan struct{}, release func()) {
	return l.addHold(substr, true)
}

func (l *Link) addHold(substr string, reply bool) (held <-chan struct{}, release func()) {
	h := &hold{match: []byte(substr), reply: reply, held: make(chan struct{}), released: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds = append(l.holds, h)
	return h.held, sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.holds = slices.DeleteFunc(l.holds, func(other *hold) bool { return other == h })
		close(h.released)
	})
}

// takeHold removes the oldest hold whose text ends in data, which followed
// previous on its connection. The caller holds l.mu.
func (l *Link) takeHold(previous, data []byte) *hold {
	for i, h := range l.holds {
		overlap := min(len(previous), max(len(h.match)-1, 0))
		if bytes.Contains(slices.Concat(previous[len(previous)-overlap:], data), h.match) {
			l.holds = slices.Delete(l.holds, i, i+1)
			return h
		}
	}
	return nil
}

func (l *Link) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		c := newConn(l, client)
		l.mu.Lock()
		l.conns[c] = struct{}{}
		c.blackholed = l.faults.blackhole
		if l.listener != listener { // Cut came between Accept and the lock
			c.cut()
		}
		l.mu.Unlock()
		l.wg.Go(func() {
			c.serve()
			l.mu.Lock()
			defer l.mu.Unlock()
			delete(l.conns, c)
		})
	}
}
