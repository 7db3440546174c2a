package engine

import "time"

// Result is tiered.Result, which documents it. Its Value is nil unless the read has one,
// and must not be changed unless IsOwn says that nothing else has it.
type Result struct {
	Value  any
	Source Source
	Stale  bool
	IsOwn  bool
	Age    time.Duration
}

// Source is tiered.Source.
type Source int

// The sources of a Result.
const (
	SourceL1 Source = iota + 1
	SourceL2
	SourceLoader
	SourceSubstitute
)
