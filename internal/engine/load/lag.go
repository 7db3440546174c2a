package load

import (
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// listenForLag returns a function that says for which keys this process has heard of every
// invalidation from before c's leases. A later one revokes its lease, but an earlier one may
// still be on its way, while the replica has the old row. The heartbeat overlaps the loader.
func (r *Runner) listenForLag(c *call) (await func() seam.Heard) {
	if r.cfg.Lag == nil || !c.inputs.leased { // A result without a lease stays here, where a late message ends it.
		return func() seam.Heard { return seam.Heard{All: true} }
	}
	heard := make(chan seam.Heard, 1)
	if !r.cfg.Tasks.Go(func() { heard <- r.cfg.Leases.CatchUp(r.cfg.Tasks.Context()) }) {
		heard <- seam.Heard{}
	}
	return func() seam.Heard { return <-heard }
}

// limitByLag gives each row that may be older than an invalidation a deadline: the time at
// which the replica is sure to have the new one.
func (r *Runner) limitByLag(c *call, rows []row, heard seam.Heard) {
	if r.cfg.Lag == nil {
		return
	}
	var isHeard []bool
	if heard.Which != nil { // One master's outage must not shorten the lives of the others' entries.
		texts := make([]string, len(c.flights))
		for i, f := range c.flights {
			texts[i] = f.miss.Text
		}
		isHeard = heard.Which(r.cfg.Tasks.Context(), texts)
	}
	for i, f := range c.flights {
		row := &rows[i]
		if row.err != nil {
			continue
		}
		until := r.cfg.Lag.Until(f.miss.ID.ID, row.forRedis.Tags)
		if !heard.All && (isHeard == nil || !isHeard[i]) {
			until = max(until, r.cfg.Lag.After(mono.Now()))
		}
		if c.asked.At < until {
			row.entry.EndBy(until)
			row.forRedis.EndBy(until)
		}
	}
}
