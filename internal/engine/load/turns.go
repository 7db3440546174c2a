package load

import "time"

// A key that is written more often than it can be loaded would start a load for each write, and
// take every slot. So its flights take turns, and all who read it meanwhile share the next.

// maxOverlaps is how many flights in a row may start beside one that is outdated. One write
// during a load must not make the next read wait for that load.
const maxOverlaps = 1

// follow notes that f takes the place of a flight that is outdated, and still running.
func (f *Flight) follow(outdated *Flight) {
	f.overlaps = outdated.overlaps + 1
	if running := outdated.call.Load(); running != nil && f.overlaps > maxOverlaps {
		f.turn = running.over
		f.moveTo(awaitingTurn)
	}
}

// awaitTurns queues flights once the calls before them are over, so those that follow one batch
// make another. A call that hangs holds them up for a quarter of LoadTimeout.
func (r *Runner) awaitTurns(flights []*Flight) {
	if len(flights) == 0 {
		return
	}
	byTurn := map[<-chan struct{}][]*Flight{}
	for _, f := range flights {
		byTurn[f.turn] = append(byTurn[f.turn], f)
	}
	for turn, flights := range byTurn {
		started := r.cfg.Tasks.Go(func() {
			select {
			case <-turn: // Close ends that call too.
			case <-time.After(r.cfg.LoadTimeout / 4):
			}
			r.enqueue(flights)
		})
		if !started {
			r.abandon(flights)
		}
	}
}
