package breaker

import (
	"cmp"
	"time"

	"github.com/tiercache/tiercache/internal/base/check"
)

// Config says when a breaker opens. A zero field picks its default.
type Config struct {
	// FailureRatio is the share of failed calls within Window at which the
	// breaker opens. The default is 0.5. Setting it for a cache's loader, even to
	// 0.5, makes every failure count, so that a flood of bad keys can open the breaker.
	FailureRatio float64
	// Window is how far back FailureRatio looks. The default is 10s.
	Window time.Duration
	// MinCalls is the fewest calls within Window for FailureRatio to apply.
	// The default is 20.
	MinCalls int
	// StallAfter opens the breaker when five or more calls have failed and none
	// has succeeded for this long since the first of them. After healthy
	// traffic, the ratio alone takes most of Window to notice a dead server.
	// The default is 500ms; a negative value switches the rule off.
	StallAfter time.Duration
	// OpenFor is how long the breaker stays open before it lets one call
	// through as a probe. The default is 1s.
	OpenFor time.Duration
}

func (c Config) resolve() (Config, error) {
	var f check.Fields
	check.Require(&f, c.FailureRatio >= 0 && c.FailureRatio <= 1, "FailureRatio", c.FailureRatio, "0 to 1")
	check.NotNegative(&f, "Window", c.Window)
	check.NotNegative(&f, "MinCalls", c.MinCalls)
	check.NotNegative(&f, "OpenFor", c.OpenFor)
	c.FailureRatio = cmp.Or(c.FailureRatio, 0.5)
	c.Window = cmp.Or(c.Window, 10*time.Second)
	c.MinCalls = cmp.Or(c.MinCalls, 20)
	c.StallAfter = cmp.Or(c.StallAfter, 500*time.Millisecond)
	c.OpenFor = cmp.Or(c.OpenFor, time.Second)
	return c, f.Err("breaker: Config")
}
