package transport

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Redis Enterprise and other proxies put several shards behind one address, and
// look like a single server. They refuse a script whose keys are in different
// slots, and pass the commands of a pipeline to their shards concurrently.

// oneSlotEach reports whether the keys of a command have to share a slot.
func (n *Node) oneSlotEach() bool { return n.common.isCluster || n.sharded.Load() }

// newCrossSlotCmd returns a script that does nothing, with keys in two slots.
func (n *Node) newCrossSlotCmd(ctx context.Context) redis.Cmder {
	return redis.NewCmd(ctx, "eval", "return 0", 2, n.probeKeyIn("0"), n.probeKeyIn("1"))
}

// noteSharding reports whether err shows that the address has shards behind it.
// The node then treats it so for good, since that is right for any server.
func (n *Node) noteSharding(err error) bool {
	if n.common.isCluster || !isCrossSlot(err) {
		return false
	}
	n.sharded.Store(true)
	n.setLimitation(limitSharded, true)
	return true
}

// isCrossSlot looks at the whole text, because proxies word this error in their own ways.
func isCrossSlot(err error) bool {
	return is[redis.Error](err) && (strings.Contains(err.Error(), "CROSSSLOT") || strings.Contains(err.Error(), "same slot"))
}
