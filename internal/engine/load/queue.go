package load

import (
	"cmp"
	"container/list"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// Priority is a flight's standing at the limiter.
type Priority uint8

// The priorities, from lowest to highest.
const (
	Warm   Priority = iota // It takes spare capacity, and can wait long for that.
	Spare                  // It takes spare capacity, since its callers have something else to serve.
	Paced                  // It is a later wave of a large GetMany, and can wait long.
	Demand                 // Its callers have nothing else to serve.
	nested                 // One of its callers is a loader, which can lend it a slot.
)

// batchGroup is what the flights of one call have in common.
type batchGroup struct {
	partition string
	// caller numbers the call that started the flights, if their loader sees its context
	// values and nothing says which callers have the same ones. Otherwise it is zero.
	caller uint64
	// strict keeps apart the flights whose loader must be given no stale value or substitute
	// by other caches. The callers of the others may be glad of one.
	strict bool
}

func (f *Flight) group() batchGroup {
	return batchGroup{f.miss.Partition, f.miss.caller, f.miss.Strict}
}

func (g batchGroup) compare(other batchGroup) int {
	switch {
	case g.strict == other.strict:
		return cmp.Or(cmp.Compare(g.partition, other.partition), cmp.Compare(g.caller, other.caller))
	case g.strict:
		return 1
	default:
		return -1
	}
}

// request is the wait of some flights for one permit.
type request struct {
	// flights may include some that have since moved to another request. Only those
	// that point back to this one belong to it.
	flights  []*Flight
	members  int        // How many belong to it.
	group    batchGroup // That of all its flights.
	priority Priority
	parent   *Caller
	// wellUntil lies ahead only for half of a failed batch. See call.
	wellUntil mono.Time
	// isRepeat says that the flights have had a permit that could not start. The last of them came at since.
	isRepeat bool
	since    mono.Time
	// leaseFirst is that of its flights, which then do not wait for a permit.
	leaseFirst bool
	// withdrawn is closed when no flight is left.
	withdrawn chan struct{}

	// These are set if the flights may go along in another request's call.
	batchable bool
	lane      *list.List // Nil again once the request has left the queue.
	element   *list.Element
}

// queue holds the requests that can share a call of LoadMany. Each waits at the
// limiter on its own, and the first to get a permit takes the others along. So
// batches form only while there is a wait, and need no timer.
type queue struct {
	mu sync.Mutex
	// A call has the keys of one group, so each has its own lanes. A group is
	// here only while a request of its own is.
	groups map[batchGroup]*lanes
}

type lanes struct{ demand, spare list.List }

// enqueue asks the limiter for flights, in as few calls of the loader as they allow.
func (r *Runner) enqueue(flights []*Flight) {
	var together []*Flight
	for i, f := range flights {
		if f.unbatched {
			r.startRequest(r.queue.add(flights[i : i+1]))
		} else {
			together = append(together, f)
		}
	}
	slices.SortStableFunc(together, func(a, b *Flight) int { return a.group().compare(b.group()) })
	for len(together) > 0 {
		size := 1
		for size < min(len(together), r.maxBatch()) && together[size].group() == together[0].group() {
			size++
		}
		r.startRequest(r.queue.add(together[:size:size]))
		together = together[size:]
	}
}

// startRequest has a new goroutine take req's flights on. It does nothing for a nil req.
func (r *Runner) startRequest(req *request) {
	if req != nil && !r.cfg.Tasks.Go(func() { r.runLoad(req) }) {
		r.abandon(r.queue.remove(req))
	}
}

// add returns a new request for flights.
func (q *queue) add(flights []*Flight) *request {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.addLocked(flights)
}

// addHalf returns a request for half of a failed batch. It stays apart from other
// requests, since it may have the key that is at fault.
func (q *queue) addHalf(flights []*Flight, wellUntil mono.Time) *request {
	q.mu.Lock()
	defer q.mu.Unlock()
	req := newRequest(flights)
	req.wellUntil = wellUntil
	return req
}

// addAgain returns a request that takes the place of an earlier one, for flights that had its permit.
func (q *queue) addAgain(flights []*Flight, earlier *request) *request {
	q.mu.Lock()
	defer q.mu.Unlock()
	req := q.addLikeLocked(flights, earlier)
	req.isRepeat, req.since = true, earlier.since
	return req
}

// addLikeLocked returns a request that may be batched only if an earlier one could.
func (q *queue) addLikeLocked(flights []*Flight, earlier *request) *request {
	if earlier.batchable {
		return q.addLocked(flights)
	}
	req := newRequest(flights)
	req.wellUntil = earlier.wellUntil
	return req
}

// newRequest returns a request that is in no lane. The caller holds the queue's lock.
func newRequest(flights []*Flight) *request {
	req := &request{
		flights: flights, members: len(flights), group: flights[0].group(), leaseFirst: flights[0].leaseFirst,
		wellUntil: mono.LongAgo, since: mono.Now(), withdrawn: make(chan struct{}),
	}
	for _, f := range flights {
		f.leaveRequest()
		f.request = req
		f.moveTo(queued)
		req.priority = max(req.priority, f.priority)
		if f.parent != nil {
			req.parent = f.parent
		}
	}
	return req
}

func (q *queue) addLocked(flights []*Flight) *request {
	req := newRequest(flights)
	// A loader's own reads stay out of batches, which might then wait for that loader.
	// Warm makes whole batches by itself.
	if flights[0].unbatched || req.parent != nil || req.priority == Warm {
		return req
	}
	own := q.groups[req.group]
	if own == nil {
		own = new(lanes)
		q.groups[req.group] = own
	}
	req.lane = &own.demand
	if req.priority == Spare {
		req.lane = &own.spare
	}
	req.element, req.batchable = req.lane.PushBack(req), true
	return req
}

// addCaller gives f the priority of a caller who has joined it, if that is higher. If f is
// waiting in a request of a lower priority, it moves to a new one, which is returned.
func (q *queue) addCaller(f *Flight, to Priority, parent *Caller) *request {
	q.mu.Lock()
	defer q.mu.Unlock()
	f.callers++
	if to <= f.priority {
		return nil
	}
	f.priority = to
	if to == nested {
		f.parent = parent
	}
	if f.request == nil || to <= f.request.priority {
		return nil
	}
	return q.addLocked([]*Flight{f})
}

// removeCaller is the reverse of addCaller. A flight that nobody waits for any more is still worth
// spare capacity, since it fills the cache, but it must not keep out the reads that do wait.
func (q *queue) removeCaller(f *Flight) *request {
	q.mu.Lock()
	defer q.mu.Unlock()
	f.callers--
	if f.callers > 0 || f.priority <= Spare {
		return nil
	}
	f.priority = Spare
	req := f.request
	if req == nil {
		return nil
	}
	var members []*Flight
	for _, other := range slices.Backward(req.flights) { // A GetMany leaves its keys from the first on.
		switch {
		case other.request != req:
		case other.priority > Spare:
			return nil
		default:
			members = append(members, other)
		}
	}
	return q.addLikeLocked(members, req)
}

// remove takes req out of the queue, and returns the flights that still belong to it.
func (q *queue) remove(req *request) []*Flight { return q.takeBatch(req, 0) }

// takeBatch is remove, and also takes the flights of its group's other requests for
// as long as the total stays within size.
func (q *queue) takeBatch(req *request, size int) []*Flight {
	q.mu.Lock()
	defer q.mu.Unlock()
	flights := req.leave(make([]*Flight, 0, req.members))
	own := q.groups[req.group]
	if !req.batchable || own == nil {
		return flights
	}
	for _, lane := range []*list.List{&own.demand, &own.spare} {
		for lane.Len() > 0 {
			other, _ := lane.Front().Value.(*request)
			if len(flights)+len(other.flights) > size {
				break
			}
			flights = other.leave(flights)
			if !req.isRepeat {
				req.since = max(req.since, other.since)
			}
		}
	}
	if own.demand.Len()+own.spare.Len() == 0 {
		delete(q.groups, req.group)
	}
	return flights
}

// leave takes req out of its lane, and appends its flights to taken. The caller
// holds the queue's lock.
func (req *request) leave(taken []*Flight) []*Flight {
	for _, f := range req.flights {
		if f.request == req {
			f.leaveRequest()
			taken = append(taken, f)
		}
	}
	if req.lane != nil {
		req.lane.Remove(req.element)
		req.lane = nil
	}
	return taken
}

// leaveRequest takes f out of its request, if it has one. The caller holds the queue's lock.
func (f *Flight) leaveRequest() {
	req := f.request
	if req == nil {
		return
	}
	f.request = nil
	req.members--
	if req.members == 0 {
		close(req.withdrawn)
	}
}

// parentOf returns a call of a loader that is waiting for one of flights, or nil.
func (q *queue) parentOf(flights []*Flight) (parent *Caller) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, f := range flights {
		parent = cmp.Or(parent, f.parent)
	}
	return parent
}
