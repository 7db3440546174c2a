package transport

import (
	"runtime"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// graceTurns is how many turns on a processor a round trip may need, with a new connection.
const graceTurns = 10

// watchdog calls onTimeout when the time between start and stop exceeds limit.
//
// Resetting a timer for each round trip would cost a noticeable part of a local
// one. So the timer is left running, and when it fires it looks at whichever
// wait is in progress.
type watchdog struct {
	limit     time.Duration
	onTimeout func() // Runs under mu, so it has returned by the time that stop does.

	mu           sync.Mutex
	timer        *time.Timer
	timerRunning bool
	phase        watchdogPhase
	phaseEnds    mono.Time
	turnsLeft    int
}

// A wait has two phases, and the second starts when the end of the first is
// noticed. If it was this process that stood still, and not Redis, the reply is
// waiting in the socket, and the second phase is its chance to be read.
//
// In a process that is short of CPU, whoever is to read the reply queues behind other goroutines,
// while timers fire on time. So at the end, the watchdog goes through that queue itself a few
// times. That takes microseconds unless it is the process that is slow.
type watchdogPhase uint8

const (
	idle      watchdogPhase = iota
	waiting                 // The first nine tenths of the limit.
	lastTenth               // The rest.
)

func newWatchdog(limit time.Duration, onTimeout func()) *watchdog {
	w := &watchdog{limit: limit, onTimeout: onTimeout}
	w.timer = time.AfterFunc(time.Hour, w.timerFired)
	w.timer.Stop()
	return w
}

// start begins a wait.
func (w *watchdog) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, firstPhase := mono.Now(), w.limit-w.limit/10
	w.phase, w.phaseEnds, w.turnsLeft = waiting, now.Add(firstPhase), graceTurns
	if !w.timerRunning {
		w.timerRunning = true
		w.timer.Reset(firstPhase)
	}
}

// stop ends the wait. It reports false if onTimeout has run.
func (w *watchdog) stop() (inTime bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	inTime = w.phase != idle
	w.phase = idle
	return inTime
}

// close releases the timer. No wait may be in progress.
func (w *watchdog) close() { w.timer.Stop() }

func (w *watchdog) timerFired() {
	for w.check() {
		runtime.Gosched()
	}
}

// check moves the wait on. It reports whether to check again after a turn in the scheduler's queue.
func (w *watchdog) check() (yield bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := mono.Now()
	switch {
	case w.phase == idle:
		w.timerRunning = false
	case now < w.phaseEnds: // The timer was set for an earlier wait.
		w.timer.Reset(w.phaseEnds.Sub(now))
	case w.phase == waiting:
		w.phase, w.phaseEnds = lastTenth, now.Add(w.limit/10)
		w.timer.Reset(w.limit / 10)
	case w.turnsLeft > 0:
		w.turnsLeft--
		return true
	default:
		w.phase, w.timerRunning = idle, false
		w.onTimeout()
	}
	return false
}
