package l2

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// buildNameLen is how many bytes of a filter's head are known before its scan.
const buildNameLen = 24

// Build takes the builder's lease before the scan begins. From then on, Redis
// collects the keys that any process adds, so a row that the scan misses is in
// the result all the same.
func (f sharedFilter) Build(ctx context.Context, head format.FilterHead, old seam.FilterView, scan seam.Scan) error {
	b, err := f.begin(ctx, head, old)
	if err != nil {
		return err
	}
	// Losing the lease ends the scan, since additions may have been lost with it.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f.ns.tasks.Go(func() { cancel(b.keepLease(ctx)) })
	defer b.end()

	bits, scanned, err := scan(ctx)
	if err == nil {
		head.Scanned, head.BuiltAt = scanned, b.server.ServerTime(mono.Now())
		err = b.publish(ctx, head, bits)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// PauseBuilds tries only once, since each process also keeps the pause for itself.
func (f sharedFilter) PauseBuilds(ctx context.Context, d time.Duration, losses int) {
	_, _ = f.run(ctx, f.buildOp("pause", "", d, losses))
}

func (f sharedFilter) AnnounceLostBuild(ctx context.Context) {
	_, _ = f.run(ctx, f.buildOp("announce", "", 0, f.ns.channel, f.ns.messageHead(format.TopicFilter)))
}

// filterBuild is this process's turn at building the shared filter. Its steps
// are those of filter_build.lua.
type filterBuild struct {
	sharedFilter
	token   string
	server  *transport.Incarnation // The one that granted the lease.
	horizon int64                  // Transport.Horizon, from before that.
}

func (f sharedFilter) begin(ctx context.Context, head format.FilterHead, old seam.FilterView) (filterBuild, error) {
	b := filterBuild{sharedFilter: f, token: string(head.Encode()[:buildNameLen]), horizon: f.ns.transport.Horizon()}
	op, err := f.runWithRetries(ctx, b.stepOp("begin", old.Seen, format.FilterHeadLen+head.Size))
	if err != nil {
		return b, err
	}
	if len(op.Replies) == 1 {
		return b, seam.ErrFilterGone
	}
	switch outcome, detail := op.Replies[0], op.Replies[1]; outcome {
	case "ok":
		b.token, b.server = b.token+detail, op.Incarnation
		return b, nil
	case "paused":
		losses, _ := strconv.Atoi(detail) // A damaged count is as good as none.
		return b, seam.BuildsPausedError{Losses: losses}
	case "too large":
		return b, fmt.Errorf("%w: it needs %d bytes, and maxmemory is %s", seam.ErrFilterTooLarge, head.Size, detail)
	default:
		return b, transport.ErrBadReply
	}
}

// keepLease renews the lease until ctx ends, or returns why it could not.
func (b filterBuild) keepLease(ctx context.Context) error {
	for task.Sleep(ctx, b.ns.cfg.LeaseTTL/3) {
		if err := b.step(ctx, "renew"); err != nil {
			return err
		}
	}
	return nil
}

// publish uploads the result of the scan, and then makes it the filter.
func (b filterBuild) publish(ctx context.Context, head format.FilterHead, bits []byte) error {
	pieces := 0
	for piece := range slices.Chunk(bits, filterChunk) {
		if err := b.step(ctx, "upload", pieces, format.FilterHeadLen+pieces*filterChunk, piece); err != nil {
			return err
		}
		pieces++
	}
	// A server that hides its restarts may have come back from a snapshot that has
	// the lease and lacks some additions. A restart after this point leaves BuiltAt
	// below every process's horizon.
	if b.ns.transport.Horizon() != b.horizon {
		return seam.ErrFilterGone
	}
	return b.step(ctx, "commit", pieces, head.Encode(), b.ns.channel, b.ns.messageHead(format.TopicFilter))
}

// end gives the lease back. After a commit that does nothing, and if it fails,
// the lease runs out.
func (b filterBuild) end() {
	_, _ = b.run(b.ns.tasks.Context(), b.stepOp("abandon"))
}

// step takes one of the steps that need the lease.
func (b filterBuild) step(ctx context.Context, name string, args ...any) error {
	op, err := b.runWithRetries(ctx, b.stepOp(name, args...))
	if err == nil && op.Replies[0] == "" {
		return seam.ErrBuildLost
	}
	return err
}

func (b filterBuild) stepOp(name string, args ...any) transport.Op {
	op := b.buildOp(name, b.token, b.ns.cfg.LeaseTTL, args...)
	if name == "upload" {
		op.Command.Bytes = filterChunk
	}
	return op
}

func (f sharedFilter) buildOp(step, token string, lasts time.Duration, args ...any) transport.Op {
	names := &f.ns.keyNames
	keys := []string{names.Filter, names.Next, names.Upload, names.Scratch}
	return changeOp(filterBuildScript, keys, append([]any{step, token, lasts.Milliseconds()}, args...)...)
}

// runWithRetries tries op for as long as a lease lasts, since one slow reply
// should not waste a scan of the database.
func (f sharedFilter) runWithRetries(ctx context.Context, op transport.Op) (*transport.Op, error) {
	deadline := mono.Now().Add(f.ns.cfg.LeaseTTL)
	for pause := transport.RetryInterval / 4; ; pause *= 2 {
		result, err := f.run(ctx, op)
		if err == nil || mono.Now() > deadline || !task.Sleep(ctx, min(pause, f.ns.cfg.LeaseTTL/4)) {
			return result, err
		}
	}
}
