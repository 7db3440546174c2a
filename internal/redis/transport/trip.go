package transport

import (
	"cmp"
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// trip is one round trip to a node. It carries the batches, then the feed
// messages that announce them, and last an identityCheck.
type trip struct {
	node        *Node
	feed        *feed // Nil if the feed is down.
	incarnation *Incarnation
	batches     []batch
	messages    []message
	identityErr error // If not nil, none of the replies can be believed.
}

// message is one feed message, with the keys of the ops that share an Announcement.
type message struct {
	announcement *Announcement
	payload      []byte
	cmd          *redis.IntCmd
}

func newTrip(n *Node, ops []*Op) *trip {
	// The monitor stores an incarnation and then its feed. Loading them in the
	// other order means that a new feed never vouches for an old incarnation.
	t := &trip{node: n, feed: n.feed.Load()}
	t.incarnation = n.incarnation.Load()
	if n.oneSlotEach() {
		t.batches = make([]batch, 0, len(ops))
	}
	for i, o := range ops {
		if b := t.batchToJoin(o); b != nil {
			b.ops = append(b.ops, o)
		} else {
			// The capacity of one makes a later append copy, and leave ops alone.
			t.batches = append(t.batches, batch{command: o.Command, asking: o.asking, ops: ops[i : i+1 : i+1]})
		}
		if o.Announce != nil {
			m := t.messageFor(o.Announce)
			m.payload = o.Announce.appendOp(m.payload, o)
		}
	}
	for i := range t.batches {
		t.batches[i].encode(t.incarnation)
	}
	return t
}

// batchToJoin returns the batch that o can share, or nil if it needs its own.
func (t *trip) batchToJoin(o *Op) *batch {
	if t.node.oneSlotEach() && o.Command.Keys == nil {
		return nil // Cluster refuses a command whose keys are in different slots.
	}
	for i := range t.batches {
		if b := &t.batches[i]; b.command == o.Command && b.asking == o.asking {
			return b
		}
	}
	return nil
}

// messageFor returns the trip's message for a, which it adds on first use.
func (t *trip) messageFor(a *Announcement) *message {
	i := slices.IndexFunc(t.messages, func(m message) bool { return m.announcement == a })
	if i < 0 {
		i = len(t.messages)
		t.messages = append(t.messages, message{announcement: a, payload: []byte(a.Head)})
	}
	return &t.messages[i]
}

// exchange talks to Redis. It may outlive the trip's callers, so it does not touch the ops.
func (t *trip) exchange(ctx context.Context) {
	cmds := make([]redis.Cmder, 0, len(t.batches)+len(t.messages)+1)
	for i := range t.batches {
		cmds = t.batches[i].appendCmds(ctx, cmds)
	}
	t.send(ctx, cmds)
	if t.identityErr != nil {
		return
	}

	// Redis forgets its scripts when it restarts. Those calls are made again,
	// and so are the announcements, which have to follow them.
	var again []redis.Cmder
	for i := range t.batches {
		if b := &t.batches[i]; b.scriptUnknown() {
			b.evalSource()
			again = b.appendCmds(ctx, again)
		}
	}
	if len(again) > 0 {
		t.send(ctx, again)
	}
}

// send sends cmds, followed by the messages and an identity check.
func (t *trip) send(ctx context.Context, cmds []redis.Cmder) {
	if len(t.messages) > 0 && t.node.sharded.Load() {
		// A proxy does not keep the order between shards, so the messages wait for the replies.
		if t.execChecked(ctx, cmds); t.identityErr != nil {
			return
		}
		cmds = nil
	}
	// The messages go after the deletes, on the same connection. So a process
	// that hears one and asks Redis again cannot find the old entry.
	for i := range t.messages {
		m := &t.messages[i]
		m.cmd = redis.NewIntCmd(ctx, "publish", t.node.common.Channel, m.payload)
		cmds = append(cmds, m.cmd)
	}
	t.execChecked(ctx, cmds)
}

// execChecked sends cmds, followed by an identity check.
func (t *trip) execChecked(ctx context.Context, cmds []redis.Cmder) {
	identity := identityCheckFor(ctx, t.feed, t.incarnation)
	t.node.exec(ctx, append(cmds, identity.cmd))
	t.identityErr = identity.verify()
}

// settle gives each op its reply or error. It returns the error that says most
// about the node's health: one that is a failure, or else the first.
func (t *trip) settle() error {
	worst := t.identityErr
	for i := range t.batches {
		b := &t.batches[i]
		err := t.identityErr
		if err == nil {
			err = b.decode()
		}
		for _, o := range b.ops {
			o.Incarnation, o.Err = t.incarnation, err
			if err == nil && o.Announce != nil {
				o.Err = t.messageFor(o.Announce).cmd.Err()
			}
			o.Unannounced = err == nil && o.Err != nil
			switch {
			case o.Err == nil || isRedirect(o.Err):
			case o.Outcome() == Failed:
				worst = o.Err
			default:
				worst = cmp.Or(worst, o.Err)
			}
		}
	}
	return worst
}

// measureReplies tells each cache how large the entries were that t read.
func (t *trip) measureReplies() {
	if t.identityErr != nil {
		return
	}
	// On a cluster each key has a batch of its own. Those of one call are
	// neighbours, and count as one measurement.
	var entries, bytes int
	for i := range t.batches {
		command := t.batches[i].command
		if command.Verb != Get || command.Entries == nil {
			continue
		}
		n, size := t.batches[i].entriesRead()
		entries, bytes = entries+n, bytes+size
		if i+1 == len(t.batches) || t.batches[i+1].command != command {
			command.Entries.observe(entries, bytes)
			entries, bytes = 0, 0
		}
	}
}
