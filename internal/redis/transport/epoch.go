package transport

// Epoch numbers the current stretch of time in which no feed that is up has
// missed a message. It is zero before the first subscription, and only rises.
//
// Whoever keeps a copy of something in Redis notes the epoch before reading it.
// Once the epoch has moved, the copy may have been invalidated unheard.
func (t *Transport) Epoch() uint64 { return t.common.epoch.Load() }

// Gaps counts the times that messages may have been lost, for statistics.
// Unlike the epoch, it leaves out each node's first subscription.
func (t *Transport) Gaps() uint64 { return t.common.gaps.Load() }

// ReportGap begins a new epoch because a message may have been missed, or was
// not understood.
func (t *Transport) ReportGap() {
	t.common.gaps.Add(1)
	t.common.beginEpoch()
}

// beginEpoch ends the trust in everything that has relied on the feeds so far.
func (c *common) beginEpoch() {
	c.epoch.Add(1)
	c.Events.EpochBegan()
}
