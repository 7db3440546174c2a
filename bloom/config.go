// Package bloom knows which keys can exist, so that a flood of keys that do not
// is answered in the process. Programs use [Config] to give a cache a filter and
// [Stats] to watch it; package tiered does the rest.
//
// One process builds the filter from Keys and shares it through Redis. Every
// invalidated key is added to it, so an insert must be followed by Invalidate
// like any other write.
package bloom

import (
	"cmp"
	"context"
	"iter"
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/base/check"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Config configures a cache's filter. A zero field picks its default.
type Config[K comparable] struct {
	// Keys yields every key that exists. It runs outside the limiter and has no
	// time limit. If it yields an error, its keys are discarded, and it is
	// tried again later. Required.
	Keys func(ctx context.Context) iter.Seq2[K, error]
	// Capacity is how many keys the filter is sized for, at about 1.2 bytes
	// each for the default rate, up to 256 MiB. A filter that outgrows it is
	// rebuilt larger. The default is 1,000,000.
	Capacity int
	// FalsePositiveRate is the share of unknown keys that may pass a full
	// filter. The default is 0.01.
	FalsePositiveRate float64
	// RebuildEvery is the age at which the filter is built again, which is how
	// deleted keys leave it. The default is 24h; a negative value means never.
	RebuildEvery time.Duration
	// VerifyRate is how many rejected keys a second are loaded anyway, to find
	// rows that were inserted without an Invalidate. The default is 10; a
	// negative value means none.
	VerifyRate float64
	// Source stands for the database that Keys scans, where caches of one name may have
	// different ones. A shared filter from another source lets every key pass, and is
	// replaced once it is an hour old. The default is to use any.
	Source uint32
}

// settings is a Config whose Keys yields a pointer to each key, which is valid until the next.
type settings Config[any]

func (c settings) resolve() (settings, error) {
	c.Capacity = cmp.Or(c.Capacity, 1_000_000)
	c.FalsePositiveRate = cmp.Or(c.FalsePositiveRate, 0.01)
	c.RebuildEvery = cmp.Or(c.RebuildEvery, 24*time.Hour)
	c.VerifyRate = cmp.Or(c.VerifyRate, 10)

	var f check.Fields
	if c.Keys == nil {
		f.Fail("Keys", "is nil, want a function that yields every key")
	}
	check.NotNegative(&f, "Capacity", c.Capacity)
	validRate := c.FalsePositiveRate > 0 && c.FalsePositiveRate < 1
	check.Require(&f, validRate, "FalsePositiveRate", c.FalsePositiveRate, "0 or more, and less than 1")
	if validRate {
		check.Require(&f, float64(c.Capacity)*bitsPerKey(c.FalsePositiveRate) <= 8*format.MaxFilterSize,
			"Capacity", c.Capacity, "a filter of at most 256 MiB")
	}
	check.Require(&f, !math.IsNaN(c.VerifyRate), "VerifyRate", c.VerifyRate, "a number")
	return c, f.Err("bloom: Config")
}
