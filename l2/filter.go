package l2

import (
	"context"
	"strconv"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// filterChunk is how many bytes of a bitmap or its log move in one op. A whole
// bitmap would hold up the reads that share its round trip.
const filterChunk = 128 << 10

// sharedFilter is the copy of a cache's filter that the fleet keeps in Redis.
// It implements seam.SharedFilter, where its exported methods are described.
// Those that build it are in filter_build.go.
type sharedFilter struct{ ns *namespace }

// Epoch is the mirror's, because the filter is in the control key's slot, and
// so its additions come over the same feed.
func (f sharedFilter) Epoch() uint64 { return f.ns.mirrorEpoch() }

func (f sharedFilter) HearsEveryKey() bool { return f.ns.transport.AllHeard() }

func (f sharedFilter) View() seam.FilterView {
	v := f.ns.view.Load()
	if v == nil {
		return seam.FilterView{}
	}
	view := v.filter
	if view.Head.BuiltAt < f.ns.transport.Horizon() {
		// The bitmap may come from an old snapshot, so it is there only to be replaced.
		view = seam.FilterView{Seen: view.Seen, Newer: view.Newer}
	}
	view.At, view.NewsAt = v.at, mono.LongAgo
	if at := f.ns.filterNews.Load(); at != nil {
		view.NewsAt = *at
	}
	return view
}

func (f sharedFilter) Undelivered() []uint64 {
	hashes := f.ns.journal.Additions()
	for _, holds := range f.ns.holds.all() {
		hashes = append(hashes, holds.Additions()...)
	}
	return hashes
}

// Add leaves the delivery to the background, since its caller is a read.
func (f sharedFilter) Add(keys []string) {
	items := make([]journal.Item, len(keys))
	for i, key := range keys {
		items[i] = addItem(key)
	}
	f.ns.journal.Add(items).EndFirstAttempt(false)
	f.ns.deferToJournal()
}

func (f sharedFilter) Download(ctx context.Context, head format.FilterHead, from int, each func(offset int, bits string)) error {
	keys, wantHead := []string{f.ns.keyNames.Filter}, head.Encode()
	for offset := from; offset < head.Size; offset += filterChunk {
		first, n := format.FilterHeadLen+offset, min(filterChunk, head.Size-offset)
		piece := queryOp(filterReadScript, keys, wantHead, first, first+n-1)
		piece.Command.Bytes = n
		op, err := f.run(ctx, piece)
		if err != nil {
			return err
		}
		if len(op.Replies[0]) != n {
			f.RefreshView() // It describes a bitmap that is no longer there.
			return seam.ErrFilterGone
		}
		each(offset, op.Replies[0])
	}
	return nil
}

// ReadLog ignores the log if one op can download the filter.
func (f sharedFilter) ReadLog(ctx context.Context, head format.FilterHead, at *seam.LogPosition, each func(hash uint64)) (whole bool, err error) {
	if head.Size <= filterChunk {
		return false, nil
	}
	keys := []string{f.ns.keyNames.Filter, f.ns.keyNames.Log}
	for {
		op, err := f.run(ctx, queryOp(filterLogScript, keys, head.Encode(), at.Log, at.Next, filterChunk/8))
		if err != nil {
			return false, err
		}
		end, hashes, err := parseLogReply(op.Replies)
		if err != nil {
			return false, err
		}
		whole = end.Log != "" && end.Log == at.Log && end.Next == at.Next+int64(len(hashes))
		*at = end
		if !whole {
			return false, nil
		}
		for _, hash := range hashes {
			each(hash)
		}
		if len(hashes) < filterChunk/8 {
			return true, nil
		}
	}
}

func parseLogReply(replies []string) (end seam.LogPosition, hashes []uint64, err error) {
	if len(replies) != 3 {
		return end, nil, transport.ErrBadReply
	}
	next, err := strconv.ParseInt(replies[1], 10, 64)
	hashes, ok := format.ParseHashes(replies[2])
	if err != nil || !ok {
		return end, nil, transport.ErrBadReply
	}
	return seam.LogPosition{Log: replies[0], Next: next}, hashes, nil
}

func (f sharedFilter) RefreshView() { f.ns.requestControlRead() }

// run sends op once. Without an error, the op that it returns has at least one reply.
func (f sharedFilter) run(ctx context.Context, op transport.Op) (*transport.Op, error) {
	result, err := f.ns.transport.RunOne(ctx, op)
	if err != nil {
		return nil, err
	}
	if len(result.Replies) == 0 {
		return nil, transport.ErrBadReply
	}
	return &result, nil
}
