package l2

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// A load may end with nothing for Redis to keep: its value is too large, or has no time
// to live. To the processes that wait for it, that looks like a lease which was revoked,
// so each would take its turn at the lease. The holder therefore leaves a mark, and
// they all load at once. The marks share one key of 8 KiB, however many there are.

// marksLast is how long the marks outlast the last of them. Waiters look within milliseconds.
const marksLast = 10 * time.Second

// marksCommand writes marks that are kept for ttl. With a ttl of zero, it looks for them.
func marksCommand(names format.Names, ttl time.Duration) *transport.Command {
	return &transport.Command{
		Verb: transport.Eval, Script: unstoredScript, Writes: ttl > 0, Resend: true,
		Keys: []string{names.Unstored}, Decode: transport.OneReplyEach,
		Args: func(batch []*transport.Op, _ *transport.Incarnation) []any {
			args := append(make([]any, 0, 1+2*len(batch)), ttl.Milliseconds())
			for _, op := range batch {
				args = append(args, format.MarkOffset(op.Arg), op.Arg)
			}
			return args
		},
	}
}

func (ns *namespace) markOp(command *transport.Command, lease seam.Lease) transport.Op {
	return transport.Op{Command: command, Key: ns.keyNames.Unstored, Arg: format.UnstoredMark(lease.Key, lease.Token)}
}

func (r *remote) StoredNothing(ctx context.Context, leases []seam.Lease) []bool {
	ops := make([]transport.Op, len(leases))
	for i, lease := range leases {
		ops[i] = r.ns.markOp(r.ns.commands.findMark, lease)
	}
	marked := make([]bool, len(leases))
	if r.ns.transport.Run(ctx, ops) == nil {
		for i := range ops {
			marked[i] = ops[i].Err == nil && ops[i].Reply != ""
		}
	}
	return marked
}
