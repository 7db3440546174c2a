package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
)

var (
	errNoEcho        = errors.New("a message that was published did not reach the feed")
	errWritableAgain = errors.New("the server takes writes again, and may have been a replica")
)

// feed is one unbroken subscription to one server.
//
// Left to itself, go-redis would reconnect without saying that messages were
// lost, and would not notice a frozen server. So a feed ends at its first
// error, and the monitor starts another in a new epoch.
type feed struct {
	node *Node
	sub  *redis.PubSub
	// privateChannel has this feed as its only subscriber. It is there for
	// identityCheck, or else for echoes.
	privateChannel string
	ctx            context.Context
	cancel         context.CancelFunc

	// These are set before the feed starts.
	handshake time.Duration // From the dial to the answer to the first heartbeat.
	roundTrip time.Duration // Of that heartbeat.
	// uncounted says that PUBSUB NUMSUB does not show this subscription, which a
	// proxy may keep for itself. An answer to PING then proves nothing, so each
	// heartbeat is an echo: a message that is published like any invalidation.
	uncounted bool

	heartbeatWanted task.Signal
	pong            task.Signal
	late            atomic.Bool // A heartbeat has gone unanswered for Timeout.

	mu            sync.Mutex
	nextHeartbeat *heartbeat // Requested but not yet sent, or nil.
}

// subscribe returns a feed whose subscription Redis has acknowledged, and whose
// first heartbeat it has answered. The caller must start it or close it.
func subscribe(n *Node, via *connector) (*feed, error) {
	client, hook := via.client.WithTimeout(via.limit), new(oneConnection) // A copy has hooks of its own.
	client.AddHook(hook)
	f := &feed{
		node:            n,
		sub:             client.Subscribe(n.ctx),
		privateChannel:  fmt.Sprintf("%s:%016x", n.common.Channel, rand.Uint64()),
		heartbeatWanted: task.NewSignal(),
		pong:            task.NewSignal(),
	}
	f.ctx, f.cancel = context.WithCancel(n.ctx)
	ctx, cancel := context.WithTimeout(f.ctx, via.limit)
	defer cancel()
	// Receive ignores cancellation, and the store must not wait for it to stop.
	defer context.AfterFunc(n.ctx, f.close)()
	began := mono.Now()
	var pinged mono.Time
	channels := []string{n.common.Channel, f.privateChannel}
	err := f.sub.Subscribe(ctx, channels...)
	hook.connected.Store(true)
	for err == nil {
		var reply any
		reply, err = f.sub.Receive(ctx)
		if ack, ok := reply.(*redis.Subscription); ok && ack.Count == len(channels) {
			pinged = mono.Now()
			err = f.sub.Ping(ctx)
		} else if isPong(reply, err) {
			now := mono.Now()
			f.handshake, f.roundTrip = now.Sub(began), now.Sub(pinged)
			return f, nil
		}
	}
	f.close()
	return nil, err
}

// isPong reports whether Redis has answered a heartbeat. Under MISCONF it
// refuses PING, which is an answer too.
func isPong(reply any, err error) bool {
	_, ok := reply.(*redis.Pong)
	return ok || (err != nil && redis.HasErrorPrefix(err, "MISCONF"))
}

// sendEcho publishes a message for f alone, over the pool.
func (f *feed) sendEcho() error {
	ctx, cancel := f.node.connectContext()
	defer cancel()
	cmd := echoCmd{redis.NewIntCmd(ctx, "publish", f.privateChannel, "")}
	f.node.exec(ctx, []redis.Cmder{cmd})
	return cmd.Err()
}

// echoCmd is sent once. A second copy would pass for the answer to the next heartbeat.
type echoCmd struct{ *redis.IntCmd }

func (echoCmd) NoRetry() bool { return true }

// hearsEcho reports whether an echo reaches f, which must not have started yet.
// The messages that it skips come before f's epoch.
func (f *feed) hearsEcho() bool {
	if f.sendEcho() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(f.ctx, heartbeatInterval)
	defer cancel()
	for {
		reply, err := f.sub.Receive(ctx)
		if err != nil {
			return false
		}
		if m, ok := reply.(*redis.Message); ok && m.Channel == f.privateChannel {
			return true
		}
	}
}

// start makes f its node's feed.
func (f *feed) start() {
	f.node.feed.Store(f)
	tasks := f.node.common.Tasks
	if !tasks.Go(f.sendHeartbeats) || !tasks.Go(f.receive) {
		f.stop()
		f.markLate() // A caller may have found f meanwhile, and nobody is there to send its heartbeat.
		f.close()
	}
}

// stop takes f out of use at once, and reports whether it was in use. Its
// goroutines end soon after, and close the connection.
func (f *feed) stop() bool {
	wasInUse := f.node.feed.CompareAndSwap(f, nil)
	f.cancel()
	return wasInUse
}

// fail stops f, says why, and has the node looked at without delay. It does
// nothing to a feed that is not in use.
func (f *feed) fail(cause error) {
	n := f.node
	if n.feed.Load() == f && f.stop() && !n.retired() {
		n.common.Logger.Warn("tiercache: feed is down", "node", n.addr, "cause", cause.Error())
		n.checkNow.Raise()
		n.common.rerouteNow.Raise()
	}
}

// close may block behind a handshake, so callers' goroutines use stop instead.
func (f *feed) close() {
	f.cancel()
	_ = f.sub.Close() // Nothing is left to do about a connection that fails to close.
}

// maxSilence is how long a feed may wait for a heartbeat's answer before it is
// taken for dead.
func (f *feed) maxSilence() time.Duration {
	limit := f.node.common.ConnectTimeout
	if f.uncounted { // An echo may need a new connection.
		limit = f.node.connector.Load().limit
	}
	return heartbeatInterval + 2*limit
}

// receive passes on the feed's messages. It applies each before it reads on, so
// a pong shows that every earlier message has been applied.
func (f *feed) receive() {
	for f.ctx.Err() == nil {
		reply, err := f.sub.ReceiveTimeout(f.ctx, f.maxSilence())
		switch m := reply.(type) {
		case *redis.Message:
			if m.Channel == f.privateChannel {
				f.pong.Raise()
			} else {
				f.node.common.Events.Message(m.Payload)
			}
		default:
			switch {
			case isPong(reply, err):
				f.pong.Raise()
			case err != nil:
				f.fail(err)
			default: // The reply is of a kind that an unbroken subscription never gets.
				f.stop()
			}
		}
	}
}
