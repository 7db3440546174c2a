package l2

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// A cache's control key holds its generations, which say which entries a Clear,
// a tag or a restart has made invalid. It also lists the servers that have been
// seen. Every call of control.lua registers the caller's servers there, and
// raises the floor if one of them has restarted.

// controlState is what a namespace keeps for its dealings with the control key.
type controlState struct {
	// change takes the name of a tag to invalidate in Op.Arg, or clearCache. The
	// ops of one round trip share one call of the script, and one generation.
	change    *transport.Command
	lookUpTag *transport.Command

	readWanted         atomic.Bool // The key is to be read ahead of its turn.
	used               atomic.Bool // An entry has been asked for since the key was last read.
	hasFilter          atomic.Bool
	forgottenTagMisses atomic.Uint64 // Counts fresh entries that were too old for Redis to vouch for.
}

// clearCache, in place of a tag's name, makes a change a Clear.
const clearCache = ""

func (c *controlState) init(ns *namespace) {
	c.change, c.lookUpTag = changeControlCommand(ns), lookUpTagCommand(ns)
}

// controlRead describes the moment before control keys are read.
type controlRead struct {
	at           mono.Time
	epoch        uint64
	incarnations []*transport.Incarnation // The servers that the read registers.
}

// controlView is the outcome of the last good read of a cache's control key. It
// does not change once published.
type controlView struct {
	controlRead
	node *transport.Node // The master that has the key.
	// listedUpTo is the latest generation when tags were last listed. The mirror
	// relies on the feed for those that came after. A read that lists nothing does
	// not move it, since the feed may yet break before it has caught up with that read.
	listedUpTo int64
	filter     seam.FilterView
	doubts     doubts
	// These are for a glance, which moves at and nothing else.
	readInFullAt mono.Time
	latest       int64
	glanceReply  string
	// laterFormat says that a later release has taken over the key. The view
	// then has no incarnations, so no entry is read.
	laterFormat bool
}

// tagsSince returns the generation after which the next read is to list tags. v may be nil.
func (v *controlView) tagsSince() int64 {
	if v == nil {
		return 0
	}
	return v.listedUpTo
}

// isRegistered reports whether entries from inc can be judged by the mirror.
// Until the control key knows of a server, nobody has checked whether it
// restarted from a snapshot and so has entries that were invalidated.
func (ns *namespace) isRegistered(inc *transport.Incarnation) bool {
	v := ns.view.Load()
	return v != nil && slices.Contains(v.incarnations, inc)
}

// mirrorEpoch returns the current epoch if the mirror is exact, apart from the
// feed's lag. It returns zero, which is no subscription's epoch, if the mirror
// may be behind.
func (ns *namespace) mirrorEpoch() uint64 {
	v := ns.view.Load()
	switch {
	case v == nil || v.laterFormat:
		return 0
	case v.epoch != ns.transport.Epoch() || !v.node.Heard(): // A change may have gone unheard.
		return 0
	case ns.journal.Holds(journal.ClearItem): // A change of our own has not been made yet.
		return 0
	case ns.held(journal.ClearItem): // Redis may lack a Clear that an outbox has.
		return 0
	}
	return v.epoch
}

// mirrorIsExact reports whether the mirror is behind by the feed's lag at most.
func (ns *namespace) mirrorIsExact() bool { return ns.mirrorEpoch() != 0 }

// requestControlRead has the control key of this cache read soon.
func (ns *namespace) requestControlRead() {
	ns.control.readWanted.Store(true)
	ns.syncSomeNow.Raise()
}

// readControlOp returns the op that reads the control key. It also lists the tags
// that the mirror may have missed, if there are no more than mostTags.
func (ns *namespace) readControlOp(read controlRead, caches []*attachedCache, mostTags int) transport.Op {
	since := ns.view.Load().tagsSince()
	heardAll := read.epoch != 0 && ns.mirrorEpoch() == read.epoch
	var lifetime time.Duration
	for _, c := range caches {
		lifetime = max(lifetime, c.Lifetime)
	}
	args := append(ns.controlArgs(read.incarnations), "read", since, mostTags, heardAll, lifetime.Milliseconds()+1)
	return queryOp(controlScript, ns.controlKeys(), args...)
}

// changeControlOp returns the op that delivers a tag or a Clear.
func (ns *namespace) changeControlOp(item journal.Item) transport.Op {
	return transport.Op{Command: ns.control.change, Key: ns.keyNames.Control, Arg: item.Text}
}

func changeControlCommand(ns *namespace) *transport.Command {
	return &transport.Command{
		Verb: transport.Eval, Script: controlScript, Writes: true, Keys: ns.controlKeys(),
		Args: func(batch []*transport.Op, _ *transport.Incarnation) []any {
			clears := slices.ContainsFunc(batch, func(op *transport.Op) bool { return op.Arg == clearCache })
			args := append(ns.controlArgs(ns.transport.Incarnations()), "change", clears, ns.cfg.MaxTags)
			for _, op := range batch {
				if op.Arg != clearCache {
					args = append(args, op.Arg)
				}
			}
			return args
		},
		// The mirror must have a tag or a Clear before that leaves the journal.
		// Otherwise a reader in between would find it in neither.
		Decode: func(_ []*transport.Op, replies []string) bool {
			if len(replies) != changeReplyLen && len(replies) != changeReplyLen+1 {
				return false
			}
			_, err := ns.mergeControlReply(replies)
			return err == nil
		},
	}
}

func (ns *namespace) controlKeys() []string {
	names := &ns.keyNames
	return []string{names.Control, names.Tags, names.Filter, names.Next, names.Archive}
}

// controlArgs returns the part of control.lua's ARGV that reads and changes share.
func (ns *namespace) controlArgs(incarnations []*transport.Incarnation) []any {
	// An anonymous server has nothing to register. Transport.Horizon covers its restarts.
	incarnations = slices.DeleteFunc(slices.Clone(incarnations), func(inc *transport.Incarnation) bool {
		return inc.Info().Anonymous() && !inc.ClockFellBack
	})
	confirmed := ns.mirror.confirmed.Load() // It is loaded first, so that it is not above latest.
	args := []any{ns.channel, ns.messageHead(format.TopicGeneration), ns.mirror.latest.Load(), confirmed, len(incarnations)}
	for _, inc := range incarnations {
		info := inc.Info()
		if inc.ClockFellBack {
			// A run ID that nobody has seen makes it count as a restart, which
			// turns the entries that look too young into misses.
			args = append(args, inc.ID, info.Stream, "", "")
			continue
		}
		var origin string
		switch {
		case inc.MayHaveRestarted:
			origin = "unsure"
		case info.BeganEmpty && ns.transport.IsCluster(): // It has no old entries, and need not cost the other shards theirs.
			origin = "empty"
		}
		args = append(args, info.RunID, info.Stream, info.Predecessor, origin)
	}
	return args
}

// These are the places in control.lua's reply, which its header describes.
const (
	replyGenerations = iota
	replyListedFrom
	replyFilterHead
	replyFilterLength
	replyForeign
	replyDoubts

	changeReplyLen = replyListedFrom
	readReplyLen   = replyDoubts + 1
)

// mergeControlReply merges a reply of control.lua into the mirror, and returns
// the latest generation in it.
func (ns *namespace) mergeControlReply(replies []string) (int64, error) {
	generations, err := format.ParseGenerations(replies[replyGenerations])
	if err != nil {
		return 0, err
	}
	ns.mirror.merge(generations, ns.caches.apply)
	ns.mirror.confirm(generations.Latest)
	return generations.Latest, nil
}

// noteListing takes in how far back a read has listed tags, given the latest
// generation in its reply. It returns the next view's listedUpTo.
func (ns *namespace) noteListing(op *transport.Op, latest int64) int64 {
	former := ns.view.Load()
	since := former.tagsSince()
	if op.Replies[replyListedFrom] == "" {
		return since
	}
	from, err := strconv.ParseInt(op.Replies[replyListedFrom], 10, 64)
	if err != nil {
		from = latest
	}
	if from > since {
		ns.mirror.missed(from)
		// Unless the feed has brought those tags, copies were taken on the word of
		// a mirror that lacked them, and there is no list by which to drop them.
		// The feed may have come back during the read. The epoch moves before the feed is
		// up, so checking in this order cannot miss that.
		if former != nil && (!op.Node.FeedUp() || former.epoch != ns.transport.Epoch()) {
			ns.caches.notify(seam.Listener.Distrust)
		}
	}
	return latest
}

// updateView takes in the outcome of a readControlOp, and reports whether it
// gave a new view. If not, the earlier view stays in force.
func (ns *namespace) updateView(op *transport.Op, read controlRead) bool {
	if isLaterFormat(op.Err) {
		ns.yieldToLaterFormat()
		return false
	}
	if !slices.Contains(read.incarnations, op.Incarnation) {
		return false // The server that answered, if any, is one that the op did not register.
	}
	if op.Err != nil || len(op.Replies) != readReplyLen {
		return false
	}
	// The mirror is updated before the view, so a reader that finds a server
	// registered also finds the floor that its restart has raised.
	latest, err := ns.mergeControlReply(op.Replies)
	if err != nil {
		ns.problems.note(op.Node.Addr(), err)
		return false
	}
	listedUpTo := ns.noteListing(op, latest)
	if op.Replies[replyForeign] != "" && read.epoch == ns.transport.Epoch() {
		op.Node.NoteSharedFeed()
	}

	seen := op.Replies[replyFilterHead]
	filter := seam.FilterView{Seen: seen, Newer: format.IsNewerFilter(seen)}
	head := format.ParseFilterHead(seen)
	if op.Replies[replyFilterLength] == strconv.Itoa(format.FilterHeadLen+head.Size) { // Otherwise it is damaged.
		filter.Head, filter.Age = head, read.at.Sub(op.Incarnation.LocalTime(head.BuiltAt))
	}
	view := &controlView{
		controlRead: read, node: op.Node, listedUpTo: listedUpTo, filter: filter, doubts: parseDoubts(op.Replies[replyDoubts]),
		readInFullAt: read.at, latest: latest, glanceReply: glanceReply(latest, op.Replies[replyDoubts]),
	}
	if former := ns.view.Swap(view); former != nil && len(view.doubts) > 0 && !slices.Equal(former.doubts, view.doubts) {
		ns.caches.notify(seam.Listener.Distrust)
	}
	return true
}

// isLaterFormat reports whether control.lua met a key that a later release wrote.
func isLaterFormat(err error) bool {
	return err != nil && redis.HasErrorPrefix(err, "the control key was written in a later format")
}

// yieldToLaterFormat ends the trust in entries and copies. A later release
// keeps the generations in a way that this one cannot follow.
func (ns *namespace) yieldToLaterFormat() {
	if v := ns.view.Load(); v != nil && !v.laterFormat {
		ns.view.Store(&controlView{controlRead: controlRead{at: v.at}, node: v.node, laterFormat: true})
		ns.caches.notify(seam.Listener.Distrust)
	}
}
