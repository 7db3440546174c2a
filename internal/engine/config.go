package engine

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"reflect"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/base/check"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/engine/audit"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

// Config is tiered.Config, which documents it, with keys and values as pointers.
type Config struct {
	Name      string
	Key       reflect.Type
	Normalize func(key any) any
	Values    local.Values
	Codec     codecs.Erased

	Load        func(ctx context.Context, key any) (any, error)
	LoadMany    func(ctx context.Context, keys []any) ([]load.Row, error)
	IsNotFound  func(error) bool
	LoadTimeout time.Duration
	MaxBatch    int
	LoadContext func(caller context.Context) context.Context
	Partition   func(key any) string

	TTL, StaleWhileRevalidate, NotFoundTTL time.Duration
	TTLFor                                 func(key, value any) time.Duration
	Jitter                                 float64
	MaxNotFound                            int

	Strict     bool
	Tags       func(key, value any) []string
	ReplicaLag time.Duration
	AuditRate  float64
	Version    int

	L1        l1.Config
	L2        *l2.Store
	Limiter   *limiter.Limiter
	Breaker   breaker.Config
	NewFilter func() (*bloom.Filter, error) // It stands for Bloom.
	Fallback  fallback.Chain
	Logger    *slog.Logger
	Tracer    spans.Tracer
}

// resolve fills in defaults, turns "off" into zero, and notes each invalid field in f.
func (c Config) resolve(f *check.Fields) Config {
	check.Require(f, format.ValidName(c.Name), "Name", strconv.Quote(c.Name), format.NameRule)
	check.Require(f, c.TTL > 0, "TTL", c.TTL, "more than 0")
	check.Require(f, c.Jitter <= 1, "Jitter", c.Jitter, "at most 1")
	check.NotNegative(f, "LoadTimeout", c.LoadTimeout)
	check.NotNegative(f, "MaxBatch", c.MaxBatch)
	check.Require(f, !math.IsNaN(c.AuditRate), "AuditRate", c.AuditRate, "a number")

	c.LoadTimeout = cmp.Or(c.LoadTimeout, 5*time.Second)
	c.MaxBatch = cmp.Or(c.MaxBatch, 500)
	c.Jitter = max(cmp.Or(c.Jitter, 0.1), 0)
	c.StaleWhileRevalidate = max(cmp.Or(c.StaleWhileRevalidate, min(c.TTL, time.Minute)), 0)
	c.NotFoundTTL = max(cmp.Or(c.NotFoundTTL, min(c.TTL, time.Minute)), 0)
	c.MaxNotFound = max(cmp.Or(c.MaxNotFound, 10_000), 0)
	c.ReplicaLag = max(c.ReplicaLag, 0)
	c.AuditRate = min(max(c.AuditRate, 0), audit.MaxRate)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("cache", c.Name)
	if c.Strict {
		c.StaleWhileRevalidate = 0
		c.Fallback = fallback.Chain{}
	}
	if c.Limiter == nil {
		c.Limiter, _ = limiter.New(limiter.Config{}) // The defaults are valid.
	}
	return c
}
