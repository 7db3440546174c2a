package l1

import "fmt"

// absentShare divides the budget to give the part that holds absences. They have
// a pool of their own, so that a flood of unknown keys displaces no value.
const absentShare = 32

// Memory is one limit for several caches. Their entries compete for it as those of one cache
// do, so a busy cache gets what idle ones do not use. It is safe for concurrent use, and
// needs no closing.
type Memory struct{ values, absences *pool }

// NewMemory returns a limit that means what [Config.MaxBytes] does.
func NewMemory(maxBytes int64) (*Memory, error) {
	if maxBytes <= 0 {
		return nil, fmt.Errorf("l1: a Memory's maxBytes is %d, want more than 0", maxBytes)
	}
	return newMemory(maxBytes), nil
}

func newMemory(maxBytes int64) *Memory {
	reserved := maxBytes / absentShare
	return &Memory{values: &pool{budget: maxBytes - reserved}, absences: &pool{budget: reserved}}
}
