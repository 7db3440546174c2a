package transport

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var errReconnected = errors.New("the client tried to move the subscription to another connection")

// oneConnection is a go-redis hook that keeps a subscription on its first connection.
//
// When a connection breaks, go-redis subscribes again on another before it returns the error.
// A restarted server would have the feed's private channel meanwhile, and so pass the
// identityCheck. The only commands that this hook sees are those of a connection's handshake.
type oneConnection struct{ connected atomic.Bool }

func (h *oneConnection) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if h.connected.Load() {
			return errReconnected
		}
		return next(ctx, cmd)
	}
}

func (*oneConnection) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*oneConnection) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
