package load

import (
	"context"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/local"
)

// probeWait is how much longer than a read's load a probe waits for the limiter.
const probeWait = 10 * time.Second

// Probe is Audit for a test. It waits its turn at the limiter, and says why it has no result.
func (r *Runner) Probe(values context.Context, m Miss) (*local.Entry, error) {
	permit := r.admitAndStart(seam.Request{Partition: m.Partition, ExtraWait: probeWait, Stopped: r.cfg.Tasks.Context().Done()})
	if permit == nil {
		return nil, ErrOverloaded
	}
	c := r.callWithoutLease(values, m, permit)
	c.isAudit = true
	rows, err := r.callLoader(c)
	switch _, doubt := r.takeInputs(c); {
	case err != nil:
		return nil, err
	case c.inputs.sawUntracked.Load():
		return nil, fmt.Errorf("%w: the loader reads under Untracked, so its values are meant to lag", seam.ErrNotComparable)
	case doubt > TooManyInputs:
		return nil, fmt.Errorf("a read of another cache gave the loader no fresh answer, as if by %w", ErrOverloaded)
	default:
		return rows[0].entry, rows[0].err
	}
}
