package format

import (
	"crypto/sha1"
	"fmt"
	"strconv"
	"strings"
)

// The fields of a budget's ledger, beside those that are a seat's number or a member's ID.
const (
	LedgerField   = "ledger"
	OverrideField = "override"
)

// Limits is limiter.Limits, which documents it.
type Limits struct {
	Rate               float64
	Burst, MaxInFlight int
}

// ParseOverride returns the figures of an override, or zeros if text has none.
func ParseOverride(text string) (l Limits) {
	var version int64
	if _, err := fmt.Sscan(text, &version, &l.Rate, &l.Burst, &l.MaxInFlight); err != nil {
		return Limits{}
	}
	return l
}

// Unseal returns a value of the ledger without its checksum, or "" if that is wrong.
func Unseal(value string) string {
	text := value[:max(strings.LastIndexByte(value, ' '), 0)]
	if sum := sha1.Sum([]byte(text)); value != fmt.Sprintf("%s %x", text, sum[:4]) {
		return ""
	}
	return text
}

// ParseSeatCount returns the number of members in the text of a LedgerField.
func ParseSeatCount(text string) (seats int, ok bool) {
	const atVersion, atMembers = 1, 5
	words := strings.Fields(text)
	if len(words) <= atMembers || words[atVersion] != strconv.Itoa(Version) {
		return 0, false
	}
	seats, err := strconv.Atoi(words[atMembers])
	return seats, err == nil && seats >= 0
}

// MemberStatus is what a member reports for operators to see. No share depends on it.
type MemberStatus struct {
	Limits       Limits  // The fleet's figures as this member has them, after any override.
	LoadRate     float64 // Its loads per second since its last report.
	PeakInFlight int
}

// Encode returns the words that end a member's record.
func (s MemberStatus) Encode() string {
	return fmt.Sprintf("%v %d %d %.1f %d", s.Limits.Rate, s.Limits.Burst, s.Limits.MaxInFlight, s.LoadRate, s.PeakInFlight)
}

// Seat is a member's record in the ledger.
type Seat struct {
	ID       string
	Reported int64 // Microseconds in Redis's clock.
	// RateShare and SlotShare are the fractions of the budget that it claims, after loans.
	RateShare, SlotShare float64
	Status               MemberStatus // Zero if the member reports none.
}

// ParseSeat parses the text of a member's record.
func ParseSeat(text string) (s Seat, ok bool) {
	var unused int64
	var rate, slots struct{ part, lent, borrowed int64 }
	words := strings.NewReader(text)
	_, err := fmt.Fscan(words, &s.ID, &unused, &s.Reported, &unused,
		&rate.part, &rate.lent, &rate.borrowed, &unused, &slots.part, &slots.lent, &slots.borrowed, &unused, &unused)
	if err != nil {
		return Seat{}, false
	}
	s.RateShare = float64(rate.part-rate.lent+rate.borrowed) / 1e9
	s.SlotShare = float64(slots.part-slots.lent+slots.borrowed) / 1e9
	var status MemberStatus
	if _, err := fmt.Fscan(words, &status.Limits.Rate, &status.Limits.Burst, &status.Limits.MaxInFlight, &status.LoadRate, &status.PeakInFlight); err == nil {
		s.Status = status
	}
	return s, true
}
