package harness

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// ClockStart is the moment from which Clock counts.
var ClockStart = time.Now()

// Clock returns the time since ClockStart. Unlike a time.Time, the result is
// still a monotonic reading after it has been stored in Redis and read back.
func Clock() time.Duration { return time.Since(ClockStart) }

// ClockError is the precision lost by a time that was converted to Redis's
// clock and back.
const ClockError = 5 * time.Millisecond

// ShiftedClock is a go-redis hook that makes Redis's clock appear to be wrong,
// both to the TIME command and to scripts.
type ShiftedClock struct {
	By atomic.Int64 // The time.Duration that is added to the clock.
}

// DialHook leaves dialing unchanged.
func (*ShiftedClock) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook leaves single commands unchanged, because the store sends only
// pipelines.
func (*ShiftedClock) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

// ProcessPipelineHook rewrites the scripts that read the time, and the replies
// to TIME.
func (c *ShiftedClock) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		by := time.Duration(c.By.Load())
		shifted := "(function(t) t[1] = t[1] + " + strconv.Itoa(int(by.Seconds())) + " return t end)(redis.call('TIME'))"
		for _, cmd := range cmds {
			// Redis never learns the hash of the original, so EVAL follows each EVALSHA.
			if args := cmd.Args(); cmd.Name() == "eval" {
				args[1] = strings.ReplaceAll(args[1].(string), "redis.call('TIME')", shifted)
			}
		}
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			if told, ok := cmd.(*redis.TimeCmd); ok {
				told.SetVal(told.Val().Add(by))
			}
		}
		return err
	}
}

// Clients returns a function that makes clients of server that have this hook.
func (c *ShiftedClock) Clients(server *redistest.Server) func() *redis.Client {
	return func() *redis.Client {
		client := server.Client()
		client.AddHook(c)
		return client
	}
}
