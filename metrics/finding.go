package metrics

import (
	"fmt"
	"strings"
)

// level is how much attention a cache needs.
type level int

const (
	healthy  level = iota
	notice         // Unusual, and absorbed.
	degraded       // Something is broken or saturated.
	failing        // Reads are going unanswered.
)

func (l level) String() string { return [...]string{"healthy", "notice", "degraded", "failing"}[l] }

// cause is the title of a section of the runbook.
type cause string

const (
	causeRedisDown         cause = "Redis is down"
	causeRedisRefuses      cause = "Redis refuses commands"
	causeSickDatabase      cause = "The database is sick"
	causePenetration       cause = "Penetration"
	causeHotKey            cause = "A hot key"
	causeMassExpiry        cause = "Mass expiry"
	causeOverload          cause = "Too many misses"
	causeShareFrozen       cause = "A share is frozen"
	causeFeedDown          cause = "The feed is down"
	causeJournal           cause = "The journal is not draining"
	causeWrongAnswers      cause = "Answers are wrong"
	causeOutboxBehind      cause = "The outbox is behind"
	causeOutboxFailing     cause = "The outbox is failing"
	causeMissingTriggers   cause = "Triggers are missing"
	causeReplicaUnused     cause = "The replica is not used"
	causeOutboxUselessRows cause = "The outbox has useless rows"
	causeFilterVoid        cause = "The filter is void"
	causeFilterNotRebuilt  cause = "The filter is not rebuilt"
	causeFilterHealed      cause = "The filter healed a key"
	causeWarning           cause = "The cache has a warning"
)

// Anchor returns the section's name in an address.
func (c cause) Anchor() string { return strings.ToLower(strings.ReplaceAll(string(c), " ", "-")) }

// MarshalText gives JSON the section's anchor.
func (c cause) MarshalText() ([]byte, error) { return []byte(c.Anchor()), nil }

// finding is a cause of trouble that has been seen, and the evidence in words.
type finding struct {
	Cause cause  `json:"cause"`
	Text  string `json:"text"`
	level level
}

func found(c cause, l level, format string, args ...any) []finding {
	return []finding{{c, fmt.Sprintf(format, args...), l}}
}
