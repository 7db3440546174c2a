package engine

import (
	"errors"

	"github.com/tiercache/tiercache/internal/engine/load"
)

// Package tiered exports and documents these.
var (
	ErrNotFound   = load.ErrNotFound
	ErrOverloaded = load.ErrOverloaded
	ErrClosed     = load.ErrClosed
	ErrDeferred   = errors.New("tiered: invalidation deferred until Redis takes it")
)

var (
	errNoLoader      = errors.New("tiered: the key is not cached, and Config has neither Load nor LoadMany; use GetOrLoad")
	errStaleInput    = errors.New("tiered: the loader was given a stale value or none by another cache, and only a fresh result will do")
	errTooManyInputs = errors.New("tiered: the loader read too many keys of other caches for its result to be kept")
	errStrictSet     = errors.New("tiered: a Strict cache refuses Set, which can lose a race with another write; use Invalidate")
)
