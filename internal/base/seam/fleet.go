package seam

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// Limits is limiter.Limits, which documents it.
type Limits struct {
	Rate               float64
	Burst, MaxInFlight int
}

// Sharer is the side of a limiter through which a store makes it part of a fleet.
type Sharer interface {
	// SetShare applies at once. It returns the slots that are in use, which may
	// be more than the share allows until their loads end.
	SetShare(Share) (inFlight int)
	// SetOverride replaces the limiter's own figures, apart from those that are zero in it.
	SetOverride(Limits)
	// TakeUsage returns what has happened since it was last called.
	TakeUsage() Usage
	// Lacked reports whether a load has had to wait since then.
	Lacked() bool
}

// Share is one process's part of a fleet's budget.
type Share struct {
	// Rate and Slots are fractions, of Rate and Burst and of MaxInFlight.
	Rate, Slots float64
	// ExpectedRate is the fraction that a busy process will soon have.
	ExpectedRate float64
	// Joining says that the process has no part of its own yet, and can expect one.
	Joining bool
	// Until is when the share lapses unless it is set again. A process that was paused
	// must not go on with a share that others have taken meanwhile.
	Until mono.Time

	// These are for limiter.FleetStats. Frozen also lets Limiter.Update set an override aside.
	Budget                    string
	Members                   int
	Frozen, Starting, Counted bool
}

// StartingAdvice is what the error, the log and the status page say of a process whose share is Starting.
const StartingAdvice = "this process is on its starting share of the budget until Redis gives it a part; " +
	"raise limiter.Config.StartingShare, or have processes count themselves in the database, " +
	"for which each must run an outbox whose tables Install has brought up to date"

// MemberTable is where the members of budgets count themselves, in an outbox's database.
// One goroutine uses it.
type MemberTable interface {
	// Write replaces a row's text, unless that was written with a higher seq. It reports whether the row was there.
	Write(ctx context.Context, budget, id string, seq uint64, text string) (hadRow bool, err error)
	// Read returns the budget's rows, and the table's default row.
	Read(ctx context.Context, budget, reader string) ([]MemberLine, error)
}

// MemberLine is budget.Line, which documents it.
type MemberLine struct {
	ID   string
	Age  time.Duration
	Text string
}

// Usage is what a limiter has needed lately.
type Usage struct {
	Figures Limits // Those of the whole fleet, as this process has them.
	Loads   uint64
	// PeakSlots is the most that were in use at once, and Slots those that are in use now.
	PeakSlots, Slots int
	Queued           int
	// LackedRate and LackedSlots say that a load had to wait or was refused for that reason.
	LackedRate, LackedSlots bool
	LoadTimeout             time.Duration // The longest among the limiter's caches.
}
