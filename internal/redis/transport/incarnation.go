package transport

import (
	"crypto/rand"
	"math"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// maxDrift is how much a clock's skew may grow between two checks, in µs. It is
// more than crystals drift in that time.
const maxDrift = 200

// handOver is how long a master is assumed to go on taking one process's writes
// after others have moved to its successor, where offsets cannot show that.
const handOver = 10 * time.Second

// Incarnation is one master for as long as its data can be trusted to have
// every write that it acknowledged, and its clock to have run forward. It ends
// with a restart, with a failover, or when the clock falls back. On an anonymous
// server it ends with the feed, since any of those may have happened during the
// gap. Incarnations are compared by address.
type Incarnation struct {
	// History is the value that Events.NewHistory returned for it.
	History History
	// ClockFellBack says that its entries may have been stamped by a clock that
	// was ahead of its own, and so look younger than they are.
	ClockFellBack bool
	// MayHaveRestarted says that it has imported slots, so its Predecessor may be its own earlier run.
	MayHaveRestarted bool
	// ID is random. It tells apart incarnations whose ServerInfo is the same.
	ID string

	info atomic.Pointer[ServerInfo]
	// skew is its clock minus ours, in µs. The estimate is never too small, so
	// an entry's age is never underestimated.
	skew atomic.Int64
	// checked is when it was last asked who it is. Only the monitor uses it.
	checked mono.Time
}

// History is the owner's record of the writes that an incarnation has
// acknowledged. The transport tells it how far replication has to reach for a
// replica to have them.
type History interface {
	// Cut is called just before the server is asked for its replication offset.
	Cut()
	// Seal passes on the answer, and the time at which it was asked for.
	Seal(stream string, offset int64, asked mono.Time)
}

func newIncarnation(info ServerInfo, clock clockReading, history History) *Incarnation {
	inc := &Incarnation{History: history, ID: rand.Text()}
	inc.skew.Store(clock.maxSkew)
	inc.update(info, clock)
	return inc
}

// update takes in the result of a check.
func (inc *Incarnation) update(info ServerInfo, clock clockReading) {
	// A slow check gives wide bounds. The earlier estimate is better, as long as
	// it lies within them.
	skew := clock.maxSkew
	if earlier := inc.skew.Load() + maxDrift; earlier >= clock.minSkew {
		skew = min(skew, earlier)
	}
	inc.skew.Store(skew)
	inc.info.Store(&info)
	inc.checked = clock.asked
	if info.tellsPromotions {
		inc.History.Seal(info.Stream, info.Offset, clock.asked)
	} else { // Our own clock stands in for the offset.
		inc.History.Seal(inc.ID, int64(clock.asked), clock.asked)
	}
}

// ForkFrom returns the stream and the offset from which the writes that earlier
// masters acknowledged have to be sent again to inc. It reports false if none
// have to be. ended may be nil. Call it only from Events.IncarnationChanged.
func (inc *Incarnation) ForkFrom(ended *Incarnation) (stream string, offset int64, ok bool) {
	switch info := inc.Info(); {
	case info.tellsPromotions:
		return info.Predecessor, info.ForkOffset, info.Predecessor != ""
	case ended == nil:
		return "", 0, true
	default:
		// Every process turns down the entries from before it came to inc. But
		// another may have come earlier, and stored a row that we then changed
		// and invalidated on the old master.
		return ended.ID, int64(ended.checked.Add(-handOver)), true
	}
}

// Info returns what the server said of itself at the last check.
func (inc *Incarnation) Info() ServerInfo { return *inc.info.Load() }

// LocalTime converts a time in the server's clock to one in ours. The result is
// never later than the truth. It is clamped, since micros may come from a
// damaged entry.
func (inc *Incarnation) LocalTime(micros int64) mono.Time {
	const limit = math.MaxInt64 / 1000
	local := min(micros, math.MaxInt64/2) - inc.skew.Load()
	return mono.Time(min(max(local, -limit), limit) * 1e3)
}

// ServerTime converts a time in our clock to one in the server's, in µs.
func (inc *Incarnation) ServerTime(t mono.Time) int64 { return int64(t)/1e3 + inc.skew.Load() }
