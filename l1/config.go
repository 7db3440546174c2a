// Package l1 is the in-process tier of a cache. Programs use [Config] and [Memory] to size
// it and [Stats] to watch it; package tiered does the rest.
package l1

import (
	"cmp"
	"time"

	"github.com/tiercache/tiercache/internal/base/check"
)

// Config sizes a cache's in-process tier. A zero field picks its default.
type Config struct {
	// MaxBytes bounds the memory of keys, values and their bookkeeping. A 32nd
	// of it is for absences, which therefore never displace a value.
	// Memory is taken only as entries arrive. The default is 64 MiB.
	MaxBytes int64
	// Memory takes the place of MaxBytes, and is one limit for all the caches that are given it.
	Memory *Memory
	// TTL is how long a copy is trusted before Redis is asked again. It bounds
	// how long a process that is cut off from Redis can miss an invalidation,
	// and is unused in a cache without L2. The default is 1m.
	TTL time.Duration
	// Disabled keeps nothing in the process.
	Disabled bool
}

func (c Config) resolve() (Config, error) {
	var f check.Fields
	check.NotNegative(&f, "MaxBytes", c.MaxBytes)
	check.NotNegative(&f, "TTL", c.TTL)
	switch {
	case c.Memory == nil:
		c.Memory = newMemory(cmp.Or(c.MaxBytes, 64<<20))
	case c.MaxBytes != 0:
		f.Fail("MaxBytes", "and Memory are both set")
	case c.Memory.values == nil:
		f.Fail("Memory", "does not come from NewMemory")
	}
	c.TTL = cmp.Or(c.TTL, time.Minute)
	return c, f.Err("l1: Config")
}
