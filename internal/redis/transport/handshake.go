package transport

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxHandshake is the longest that a server may take to accept a connection.
// TLS, a token to check, or a serverless tier that wakes up can each take
// longer than ConnectTimeout, although commands are then answered promptly.
const maxHandshake = 5 * time.Second

// connector is a client with the limit on a call that may have to connect first.
type connector struct {
	client *redis.Client // The node's pool, with limit on its sockets.
	limit  time.Duration
}

// connectorFor returns the connector for a server whose handshake takes this long.
func (n *Node) connectorFor(handshake time.Duration) *connector {
	limit := n.common.ConnectTimeout
	if handshake > limit {
		limit = handshake + handshake/2
	}
	return &connector{n.userClient.WithTimeout(limit), limit}
}

// noteHandshake fits the node's limits to the handshake of its newest feed.
func (n *Node) noteHandshake(f *feed) {
	handshake := f.handshake
	if f.roundTrip > n.common.Timeout {
		handshake = 0 // Everything is slow, which is a fault that may pass.
	}
	n.connector.Store(n.connectorFor(handshake))
	n.setLimitation(limitSlowHandshake, handshake > n.common.ConnectTimeout)
}

// connectContext returns the context for a background call.
func (n *Node) connectContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(n.ctx, n.connector.Load().limit)
}

// handshakeTimer finds out whether a server that misses ConnectTimeout is only
// slow to accept a connection. It does so beside the monitor's own attempts,
// which must stay short for the monitor to notice promptly when Redis is back.
type handshakeTimer struct {
	running atomic.Bool
	result  atomic.Int64 // A duration that take has not returned yet, or 0.
}

// start times one subscription in the background, unless that is under way.
func (h *handshakeTimer) start(n *Node) {
	if n.common.ConnectTimeout >= maxHandshake || h.running.Swap(true) {
		return
	}
	n.common.Tasks.Go(func() {
		defer h.running.Store(false)
		f, err := subscribe(n, &connector{client: n.userClient.WithTimeout(maxHandshake), limit: maxHandshake})
		if err != nil {
			return
		}
		f.close()
		if f.roundTrip <= n.common.Timeout {
			h.result.Store(int64(f.handshake))
			n.checkNow.Raise()
		}
	})
}

// take returns a new measurement, or 0 if there is none. A server that was frozen
// gives a long one too, so it is good only for the next attempt to subscribe.
func (h *handshakeTimer) take() time.Duration { return time.Duration(h.result.Swap(0)) }

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
