package l2

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// commands are a namespace's requests about single keys. The transport merges
// ops that point to the same command, so each is made only once. The header of
// each script explains its arguments.
type commands struct {
	get  *transport.Command
	drop *transport.Command
	// addToFilter takes the key's text in Op.Arg.
	addToFilter *transport.Command
	// acquire takes the write ID that the caller has seen, or seize, in Op.Arg.
	acquire *transport.Command
	// renew, release and store take the lease's token in Op.Arg. store also
	// takes the entry in Op.Value, and how long to keep it in Op.TTL.
	renew, release, store *transport.Command
	// These two take a mark in Op.Arg. See unstored.go.
	leaveMark, findMark *transport.Command

	// keyChanged tells other processes to drop their copies of an op's key.
	keyChanged *transport.Announcement
}

func newCommands(ns *namespace) commands {
	c := commands{
		get: &transport.Command{Verb: transport.Get, Resend: true, Accepts: ns.isRegistered},
		// A plain DEL revokes the lease along with the entry, and a Redis that
		// is out of memory still takes it.
		drop:        &transport.Command{Verb: transport.Delete, Writes: true, Resend: true},
		addToFilter: addToFilterCommand(ns.keyNames, ns.channel, ns.messageHead(format.TopicAdded)),
		acquire:     acquireCommand(ns.cfg.LeaseTTL, ns.cfg.Timeout, ns.isRegistered),
		renew:       renewCommand(ns.cfg.LeaseTTL),
		release:     renewCommand(0),
		store:       storeCommand(),
		leaveMark:   marksCommand(ns.keyNames, marksLast),
		findMark:    marksCommand(ns.keyNames, 0),
		keyChanged: &transport.Announcement{
			Head: ns.messageHead(format.TopicKeys),
			AppendKey: func(message []byte, entryKey string) []byte {
				return format.AppendKey(message, entryKey[len(ns.keyNames.Entry):])
			},
		},
	}
	sizes := new(transport.EntrySizes)
	c.get.Entries, c.acquire.Entries, c.store.Entries = sizes, sizes, sizes
	return c
}

func addToFilterCommand(names format.Names, channel, messageHead string) *transport.Command {
	return &transport.Command{
		Verb: transport.Eval, Script: filterAddScript, Writes: true, Resend: true,
		Keys: []string{names.Filter, names.Next, names.Log, names.Scratch},
		Args: func(batch []*transport.Op, _ *transport.Incarnation) []any {
			hashes := make([]byte, 0, 8*len(batch))
			for _, op := range batch {
				hashes = format.AppendHash(hashes, format.Hash(op.Arg))
			}
			return []any{channel, messageHead, hashes}
		},
	}
}

// acquireTimeouts is for how many Timeouts after it was sent an acquire may still run.
const acquireTimeouts = 2

// nonceBytes returns a nonce as it appears at the end of a token.
func nonceBytes(nonce uint64) []byte { return binary.BigEndian.AppendUint64(nil, nonce) }

// acquireCommand is never resent, like the other steps of a lease. A second run
// would find the lease that the first one took, and report it as another's.
func acquireCommand(leaseTTL, timeout time.Duration, accepts func(*transport.Incarnation) bool) *transport.Command {
	return &transport.Command{
		Verb: transport.Eval, Script: acquireScript, Writes: true, Accepts: accepts,
		Args: func(batch []*transport.Op, to *transport.Incarnation) []any {
			nonce := rand.Uint64() | 1 // Zero stands for an op that was not sent.
			// A call that runs after its caller has left would take a lease
			// that nobody uses or gives back.
			callerGone := to.ServerTime(mono.Now().Add(acquireTimeouts * timeout))
			args := append(make([]any, 0, 3+len(batch)), nonceBytes(nonce), leaseTTL.Milliseconds(), callerGone)
			for _, op := range batch {
				op.Nonce = nonce
				args = append(args, op.Arg)
			}
			return args
		},
		Decode: func(batch []*transport.Op, replies []string) bool {
			return len(replies) > 0 && len(replies[0]) == format.TokenLen && transport.OneReplyEach(batch, replies[1:])
		},
	}
}

// grantedToken returns the token that Redis minted for an acquire op.
func grantedToken(op *transport.Op) format.Token { return format.Token(op.Replies[0]) }

// renewCommand makes leases last for ttl from now. A ttl of zero ends them.
func renewCommand(ttl time.Duration) *transport.Command {
	return &transport.Command{
		Verb: transport.Eval, Script: renewScript, Writes: true, Decode: transport.OneReplyEach,
		Args: func(batch []*transport.Op, _ *transport.Incarnation) []any {
			args := append(make([]any, 0, 1+len(batch)), ttl.Milliseconds())
			for _, op := range batch {
				args = append(args, op.Arg)
			}
			return args
		},
	}
}

func storeCommand() *transport.Command {
	return &transport.Command{
		Verb: transport.Eval, Script: storeScript, Writes: true, Decode: transport.OneReplyEach,
		Args: func(batch []*transport.Op, _ *transport.Incarnation) []any {
			args := make([]any, 0, 3*len(batch))
			for _, op := range batch {
				ttlMillis := int64((op.TTL-1)/time.Millisecond) + 1 // Rounded up, since Redis refuses zero.
				args = append(args, op.Arg, op.Value, ttlMillis)
			}
			return args
		},
	}
}

// queryOp returns an op for one call of a script that writes only to repair. It
// is sent even to a server that refuses writes. The keys must share a slot.
func queryOp(script *transport.Script, keys []string, args ...any) transport.Op {
	return transport.Op{Key: keys[0], Command: &transport.Command{
		Verb: transport.Eval, Script: script, Resend: true, Keys: keys,
		Args: func([]*transport.Op, *transport.Incarnation) []any { return args },
	}}
}

// changeOp is queryOp for a script whose purpose is to write.
func changeOp(script *transport.Script, keys []string, args ...any) transport.Op {
	op := queryOp(script, keys, args...)
	op.Command.Writes, op.Command.Resend = true, false
	return op
}
