package load

import "github.com/tiercache/tiercache/internal/base/mono"

// listenForLag returns a function that reports whether this process has heard of every
// invalidation from before c's leases. A later one revokes its lease, but an earlier one may
// still be on its way, while the replica has the old row. The heartbeat overlaps the loader.
func (r *Runner) listenForLag(c *call) (heardAll func() bool) {
	if r.cfg.Lag == nil || !c.inputs.leased { // A result without a lease stays here, where a late message ends it.
		return func() bool { return true }
	}
	heard := make(chan bool, 1)
	if !r.cfg.Tasks.Go(func() { heard <- r.cfg.Leases.CatchUp(r.cfg.Tasks.Context()).All }) {
		heard <- false
	}
	return func() bool { return <-heard }
}

// limitByLag gives each row that may be older than an invalidation a deadline: the time at
// which the replica is sure to have the new one.
func (r *Runner) limitByLag(c *call, rows []row, heardAll bool) {
	if r.cfg.Lag == nil {
		return
	}
	for i, f := range c.flights {
		row := &rows[i]
		if row.err != nil {
			continue
		}
		until := r.cfg.Lag.Until(f.miss.ID.ID, row.forRedis.Tags)
		if !heardAll {
			until = max(until, r.cfg.Lag.After(mono.Now()))
		}
		if c.asked.At < until {
			row.entry.EndBy(until)
			row.forRedis.EndBy(until)
		}
	}
}
