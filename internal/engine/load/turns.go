package load

import (
	"time"
)

// A key that is written more often than it can be loaded would start a load for each write, and
// take every slot. So its flights take turns, and all who read it meanwhile share the next.

// maxOverlaps is how many flights in a row may start beside one that is outdated. One write
// during a load must not make the next read wait for that load.
const maxOverlaps = 1

// follow notes that f takes the place of a flight that is outdated, and still running.
func (f *Flight) follow(outdated *Flight) {
	f.overlaps = outdated.overlaps + 1
	if f.overlaps > maxOverlaps {
		f.turn = outdated.completed
		f.moveTo(awaitingTurn)
	}
}

// awaitTurns has a new goroutine queue flights once those before them are done. A load that
// hangs holds them up for a quarter of LoadTimeout.
func (r *Runner) awaitTurns(flights []*Flight) {
	wait := func() {
		timeout := time.NewTimer(r.cfg.LoadTimeout / 4)
		defer timeout.Stop()
		for _, f := range flights {
			select {
			case <-f.turn: // Close ends that flight too.
			case <-timeout.C:
				return
			}
		}
	}
	if len(flights) > 0 && !r.cfg.Tasks.Go(func() { wait(); r.enqueue(flights) }) {
		r.abandon(flights)
	}
}
