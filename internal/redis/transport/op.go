package transport

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// Op is one request about one key. The caller fills in the first group of
// fields, and [Transport.Run] fills in the second.
type Op struct {
	Command *Command
	Key     string // The key as Redis knows it. It decides the node.
	// Arg, Value and TTL are for Command.Args, which gives them their meaning.
	// Value counts towards the size of a round trip.
	Arg   string
	Value []byte
	TTL   time.Duration
	// Announce, if not nil, has the key published on the feed after the command.
	// The op fails if that does.
	Announce *Announcement
	// Skip leaves the op unsent. It lets a caller keep one op for each of its keys.
	Skip bool
	// OnlyIfAwaited leaves even a write unsent if its caller has stopped waiting.
	OnlyIfAwaited bool

	Node        *Node        // Where it was sent. The caller sets it for a Pinned command.
	Incarnation *Incarnation // The server that answered.
	Reply       string       // The reply for this key. It is empty if Get found nothing.
	Replies     []string     // A script's whole reply, shared by the ops of its batch.
	Err         error
	// Nonce is for Command.Args to set. With it, a caller that gets no reply can
	// still undo what the op may have done.
	Nonce uint64
	// Unannounced says that Redis carried out the command, and that Err is the announcement's.
	Unannounced bool

	call   *call
	asking bool // It follows an ASK redirect, and so must be preceded by ASKING.
}

// Outcome returns how the op ended.
func (o *Op) Outcome() Outcome { return outcomeOf(o.Err) }

// Verb is the Redis command that a Command uses.
type Verb uint8

// The verbs.
const (
	Get    Verb = iota // GET, or MGET for several keys.
	Exists             // EXISTS, whose reply is left out.
	Delete             // DEL.
	Eval               // EVALSHA, or EVAL if Redis does not know the script.
	None               // No command. The op is there for its Announce.
)

// Command says what to do for an op. Ops that point to the same Command and
// travel in the same round trip form a batch, which is sent as one Redis
// command. On a cluster they do so only if the Command has Keys of its own.
type Command struct {
	Verb Verb
	// Entries is set if the op writes an entry in its Value, or else may get one in
	// its reply. The commands of one cache share it.
	Entries *EntrySizes
	// Bytes is the size of an op that carries data, but no entry. Ops with neither
	// Entries nor Bytes have the control lane to themselves.
	Bytes int
	// Writes keeps the op from a server that is known to refuse writes. An op that
	// does not write is left unsent if its caller has stopped waiting.
	Writes bool
	// Resend has the op sent again if it turns out that an unknown server may
	// have answered it. Set it only if a second run gives the same answer.
	Resend bool
	// Pinned says that the op is about the node that it is sent to, so it follows no redirect.
	Pinned bool
	// Accepts, if not nil, says whether the op may be sent to a server. The
	// server may change while the op is queued, so check Op.Incarnation too.
	Accepts func(*Incarnation) bool

	// The remaining fields are for Eval.

	Script *Script
	// Keys is the script's KEYS, all in the slot of Op.Key. If it is nil, KEYS
	// has the key of each op in the batch.
	Keys []string
	// Args returns the script's ARGV. It runs just before the batch is sent.
	Args func(batch []*Op, to *Incarnation) []any
	// Decode, if not nil, sets the Reply of each op from the script's reply. It
	// reports false if that has the wrong shape, which counts against the node.
	Decode func(batch []*Op, replies []string) bool
}

// OneReplyEach is the Decode of a script that returns one string for each key.
func OneReplyEach(batch []*Op, replies []string) bool {
	if len(replies) != len(batch) {
		return false
	}
	for i, o := range batch {
		o.Reply = replies[i]
	}
	return true
}

// Script is a Lua script that returns a list of strings.
type Script struct{ source, sha string }

// NewScript returns the script with the given source. It does not contact Redis.
func NewScript(source string) *Script {
	return &Script{source, redis.NewScript(source).Hash()}
}

// Announcement describes a feed message that lists keys. Ops that point to the
// same Announcement and travel in the same round trip share one message.
type Announcement struct {
	Head string // How the message starts.
	// AppendKey adds an op's Key to the message. If it is nil, the op's Arg is added as it is.
	AppendKey func(message []byte, key string) []byte
}

func (a *Announcement) appendOp(message []byte, o *Op) []byte {
	if a.AppendKey == nil {
		return append(message, o.Arg...)
	}
	return a.AppendKey(message, o.Key)
}
