package transport

import (
	"context"
	"slices"
)

// locateCommand succeeds only on the master that has the key now.
var locateCommand = &Command{Verb: Exists, Bytes: 64, Resend: true, Pinned: true}

// CaughtUp is the result of CatchUp.
type CaughtUp struct {
	routes  *routes
	unheard []*Node // The masters that were not asked.
	failed  bool    // A master that was asked did not answer in time.
}

// All reports whether there are masters, and each has answered.
func (c CaughtUp) All() bool { return !c.failed && len(c.unheard) == 0 && len(c.routes.nodes) > 0 }

// Includes reports whether n has answered. It is false for every master if any that was
// asked did not answer, since the caller may then have waited a whole Timeout already.
func (c CaughtUp) Includes(n *Node) bool {
	return !c.failed && slices.Contains(c.routes.nodes, n) && !slices.Contains(c.unheard, n)
}

// CatchUp waits for a heartbeat from each master that is heard. For those that
// answer, every message published before the call has reached Events.Message.
func (t *Transport) CatchUp(ctx context.Context) CaughtUp {
	result := CaughtUp{routes: t.routes.Load()}
	heartbeats := make([]*heartbeat, 0, 8)
	for _, n := range result.routes.nodes {
		if f := n.liveFeed(); f == nil {
			result.unheard = append(result.unheard, n)
		} else if h, ok := f.requestHeartbeat(); ok {
			heartbeats = append(heartbeats, h)
		} else {
			result.failed = true
		}
	}
	for _, h := range heartbeats {
		result.failed = !h.wait(ctx) || result.failed
	}
	return result
}

// Covers reports for each key whether c includes its master. It asks Redis, because
// the routes do not show a slot that is moving to an unheard master or has just done so.
func (t *Transport) Covers(ctx context.Context, c CaughtUp, keys []string) []bool {
	ops := make([]Op, len(keys))
	for i, key := range keys {
		master := c.routes.owner(key)
		ops[i] = Op{Command: locateCommand, Key: key, Node: master, Skip: !c.Includes(master)}
	}
	covered := make([]bool, len(keys))
	if t.Run(ctx, ops) == nil {
		for i := range ops {
			covered[i] = ops[i].Err == nil
		}
	}
	return covered
}
