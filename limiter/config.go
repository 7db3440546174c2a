package limiter

import (
	"cmp"
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/base/check"
)

// Config sets the ceiling on loads. A zero field picks its default. One call
// of a loader is one load, however many keys it fetches.
type Config struct {
	// Rate is the most loads per second, sustained. The default is 1,000.
	Rate float64
	// Burst is how many loads may start at once after a quiet spell, so any
	// one second sees at most Rate+Burst. The default is 100.
	Burst int
	// MaxInFlight is the most loads running at once. The default is 64.
	MaxInFlight int
	// MaxWait is the longest that a read waits for a place before it is
	// refused, except that the later loads of a large GetMany may wait one
	// LoadTimeout more. The round trips for its lease come on top. The default is
	// 500ms; a negative value means no waiting.
	MaxWait time.Duration
	// MaxQueue is the most loads waiting for a place. The default is 10,000;
	// a negative value means no waiting.
	MaxQueue int
	// Adaptive lowers the concurrency while the database is congested, and raises
	// it again afterwards. MaxInFlight is then an upper bound.
	Adaptive bool
	// StartingShare is for a limiter from l2's Store.Limiter. It is the fraction of
	// the figures that a process uses until Redis has given it a share. The default
	// is 0.05.
	StartingShare float64
}

// Limits are the three figures of a ceiling. [Config] describes them.
type Limits struct {
	Rate        float64
	Burst       int
	MaxInFlight int
}

func (c Config) resolve() (Config, error) {
	var f check.Fields
	check.NotNegative(&f, "Rate", c.Rate)
	check.NotNegative(&f, "Burst", c.Burst)
	check.NotNegative(&f, "MaxInFlight", c.MaxInFlight)
	check.Require(&f, c.StartingShare >= 0 && c.StartingShare <= 1, "StartingShare", c.StartingShare, "0 to 1")
	c.Rate = min(cmp.Or(c.Rate, 1000), math.MaxFloat64) // x/time/rate spells "no limit" as MaxFloat64, not +Inf.
	c.Burst = cmp.Or(c.Burst, 100)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 64)
	c.MaxWait = max(cmp.Or(c.MaxWait, 500*time.Millisecond), 0)
	c.MaxQueue = max(cmp.Or(c.MaxQueue, 10_000), 0)
	return c, f.Err("limiter: Config")
}
