package transport

// queue holds the ops that wait for a round trip. Calls take turns: one that
// needs several round trips goes to the back after each. So a call waits for one
// round trip's worth of each call ahead of it, however large those are.
type queue struct {
	calls []queuedCall
	ops   int     // How many ops the calls have.
	trips float64 // How many round trips the next turn of every call will fill.
}

// queuedCall is the ops of one call that have not been sent yet.
type queuedCall struct {
	ops   []*Op
	share float64 // The part of a round trip that its next turn will fill.
}

// push adds ops at the back. tripBytes is the most bytes in a round trip.
func (q *queue) push(ops []*Op, tripBytes int) {
	bytes, turn := 0, ops[:min(len(ops), MaxTripOps)]
	for _, o := range turn {
		bytes += o.knownBytes()
	}
	share := min(max(float64(len(turn))/MaxTripOps, float64(bytes)/float64(tripBytes)), 1)
	q.calls = append(q.calls, queuedCall{ops, share})
	q.ops += len(ops)
	q.trips += share
}

// dropFirst removes the call at the front, whatever is left of it.
func (q *queue) dropFirst() {
	q.ops -= len(q.calls[0].ops)
	q.trips -= q.calls[0].share
	q.calls[0] = queuedCall{}
	if len(q.calls) == 1 {
		q.calls, q.trips = q.calls[:0], 0 // This also ends any rounding error.
	} else {
		q.calls = q.calls[1:]
	}
}

// take appends one round trip's worth of ops to dst, which must be empty, and
// returns their size. The first op always fits. Reads whose callers have left are
// finished instead, so dst may stay empty.
func (q *queue) take(dst []*Op, tripBytes int) (ops []*Op, bytes int) {
	for len(q.calls) > 0 {
		first, hasWholeTrip := &q.calls[0], len(dst) == 0
		abandoned := first.ops[0].call.abandoned.Load()
		for len(first.ops) > 0 && len(dst) < MaxTripOps {
			o := first.ops[0]
			size := o.expectedBytes()
			if bytes > 0 && bytes+size > tripBytes {
				break
			}
			first.ops = first.ops[1:]
			q.ops--
			if abandoned && (!o.Command.Writes || o.OnlyIfAwaited) {
				o.fail(errAbandoned)
				continue
			}
			dst = append(dst, o)
			bytes += size
		}
		if rest := first.ops; len(rest) > 0 {
			if hasWholeTrip {
				q.dropFirst()
				q.push(rest, tripBytes)
			}
			break
		}
		q.dropFirst()
	}
	return dst, bytes
}

// failAll finishes every op with err.
func (q *queue) failAll(err error) {
	for _, c := range q.calls {
		failAll(c.ops, err)
	}
	*q = queue{}
}
