package l2

import (
	"strings"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// A write is normally applied and announced in one step. But some servers refuse
// PUBLISH inside a script, and a user may lack the channel. The journal then keeps
// the write's Effect, and only the announcement is tried again.

var announceCommand = &transport.Command{Verb: transport.None, Resend: true}

// announcer makes the ops that announce applied items. Those of one announcer
// share messages where they can.
type announcer struct {
	ns     *namespace
	byHead map[string]*transport.Announcement
}

// op is sent to the master that applied p, so its message takes the usual way.
func (a *announcer) op(p journal.Pending) transport.Op {
	ns := a.ns
	op := transport.Op{Command: announceCommand}
	switch p.Kind {
	case journal.Drop:
		op.Key, op.Announce = ns.entryKey(p.Text), ns.commands.keyChanged
	case journal.Add:
		op.Key, op.Announce = ns.keyNames.Filter, a.startingWith(ns.messageHead(format.TopicAdded))
		op.Arg = string(format.AppendHash(nil, format.Hash(p.Text)))
	case journal.Tag, journal.Clear:
		op.Key, op.Announce = ns.keyNames.Control, a.startingWith(ns.messageHead(format.TopicGeneration)+p.Effect.Generations)
		if p.Kind == journal.Tag {
			generation, _, _ := strings.Cut(p.Effect.Generations, " ")
			op.Arg = " " + p.Text + " " + generation
		}
	}
	return op
}

func (a *announcer) startingWith(head string) *transport.Announcement {
	if a.byHead == nil {
		a.byHead = map[string]*transport.Announcement{}
	}
	if a.byHead[head] == nil {
		a.byHead[head] = &transport.Announcement{Head: head}
	}
	return a.byHead[head]
}

// scriptCouldNotPublish reports whether op ran a script that applied p, and then
// added the error of its PUBLISH to the usual reply.
func scriptCouldNotPublish(p journal.Pending, op *transport.Op) bool {
	if p.Kind == journal.Add {
		return op.Err == nil && len(op.Replies) > 0
	}
	return op.Err == nil && len(op.Replies) > changeReplyLen
}

// effectOfScript is for an op of which scriptCouldNotPublish is true.
func effectOfScript(p journal.Pending, op *transport.Op) *journal.Effect {
	// A user who lacks the channel is refused outside scripts too, which is a Problem.
	if cause := op.Replies[len(op.Replies)-1]; !denial.MatchString(cause) {
		op.Node.NoteScriptsCannotPublish()
	}
	effect := &journal.Effect{On: historyOf(op.Incarnation)}
	if p.Kind != journal.Add {
		effect.Generations = format.WithoutTags(op.Replies[replyGenerations])
	}
	return effect
}
