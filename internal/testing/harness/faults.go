package harness

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// Deployment is a running Redis, with the ways in which it can fail.
type Deployment struct {
	// Start starts a process that uses this Redis.
	Start func(tb testing.TB, db *Database, s Settings) *Process
	// A shared fault affects every process, and only one is in effect at a time. A
	// process fault affects its target alone. Neither list may be empty.
	SharedFaults, ProcessFaults []Fault
}

// Fault is one way to break Redis, or a process's connection to it.
type Fault struct {
	Name string
	// Inject begins the fault. Both it and repair run on the test's goroutine. Once
	// repair has returned, Redis must be reachable again.
	Inject func(target *Process) (repair func())
	// LosesWrites says that Redis may lose invalidations that it has acknowledged,
	// and go on serving the entries, as in a failover. Only P4 covers those.
	LosesWrites bool
}

// SingleServer returns a deployment of one server, to which each process has its
// own link.
func SingleServer(server *redistest.Server) Deployment {
	return Deployment{
		Start: func(tb testing.TB, db *Database, s Settings) *Process { return StartLinked(tb, server, db, s) },
		SharedFaults: []Fault{
			ServerFault("killed", server.Kill, server.Restart),
			ServerFault("frozen", server.Freeze, server.Thaw),
			ServerFault("restarted empty", func() {}, server.Restart),
			ServerFault("restarted from a snapshot", server.Snapshot, server.RestartFromSnapshot),
			ServerFault("FLUSHALL", func() { server.Do("flushall") }, func() {}),
			ServerFault("SCRIPT FLUSH", func() { server.Do("script", "flush") }, func() {}),
		},
		ProcessFaults: append(LinkFaults(), BypassFault()),
	}
}

// ServerFault returns a fault that affects every process.
func ServerFault(name string, inject, repair func()) Fault {
	return Fault{Name: name, Inject: func(*Process) func() { inject(); return repair }}
}

func linkFault(name string, inject func(*redistest.Link)) Fault {
	return Fault{Name: name, Inject: func(p *Process) func() { inject(p.Link); return p.Link.Heal }}
}

// LinkFaults returns the ways in which a link can fail. Their target must have
// one.
func LinkFaults() []Fault {
	return []Fault{
		linkFault("cut off", (*redistest.Link).Cut),
		linkFault("blackholed", (*redistest.Link).Blackhole),
		linkFault("feed cut", (*redistest.Link).CutFeed),
		linkFault("feed held", (*redistest.Link).HoldFeed),
		linkFault("replies dropped", (*redistest.Link).DropReplies),
		linkFault("delayed within Timeout", func(l *redistest.Link) { l.Delay(60 * time.Millisecond) }),
		linkFault("delayed beyond Timeout", func(l *redistest.Link) { l.Delay(300 * time.Millisecond) }),
	}
}

// BypassFault returns a fault in which an operator takes Redis out of use for
// one process.
func BypassFault() Fault {
	return Fault{Name: "bypassed", Inject: func(p *Process) func() {
		p.Store.SetBypass(true)
		return func() { p.Store.SetBypass(false) }
	}}
}

// Injector breaks a deployment at random. It uses every kind of fault once
// before it repeats any, so that even a short run sees many kinds.
type Injector struct {
	rng                               *rand.Rand
	fleet                             []*Process
	nextSharedFault, nextProcessFault func() Fault
	Outages                           []Outage // Every fault that has been injected and repaired.
}

// NewInjector returns an injector whose choices are fixed by seed.
func NewInjector(seed uint64, d Deployment, fleet []*Process) *Injector {
	rng := rand.New(rand.NewPCG(seed, seed))
	return &Injector{rng: rng, fleet: fleet, nextSharedFault: inShuffledOrder(rng, d.SharedFaults), nextProcessFault: inShuffledOrder(rng, d.ProcessFaults)}
}

// inShuffledOrder returns a function that goes through faults in a random order,
// and shuffles them again each time it reaches the end.
func inShuffledOrder(rng *rand.Rand, faults []Fault) (next func() Fault) {
	var left []int
	return func() Fault {
		if len(left) == 0 {
			left = rng.Perm(len(faults))
		}
		f := faults[left[0]]
		left = left[1:]
		return f
	}
}

// RunEpisode injects a few faults, lets them overlap for up to about two
// seconds, and repairs them. Half of the processes get a fault of their own, and
// two episodes in three have a shared fault too.
func (in *Injector) RunEpisode() {
	var faults []Outage
	for _, i := range in.rng.Perm(len(in.fleet))[:len(in.fleet)/2] {
		faults = append(faults, Outage{Fault: in.nextProcessFault(), Target: in.fleet[i]})
	}
	if in.rng.IntN(3) > 0 {
		faults = append(faults, Outage{Fault: in.nextSharedFault()})
	}
	repairs := make([]func(), len(faults))
	for _, i := range in.rng.Perm(len(faults)) {
		faults[i].From = Clock()
		repairs[i] = faults[i].Inject(faults[i].Target)
		in.pause(100 * time.Millisecond)
	}
	in.pause(1800 * time.Millisecond)
	for _, i := range in.rng.Perm(len(faults)) {
		repairs[i]()
		faults[i].To = Clock()
		in.pause(100 * time.Millisecond)
	}
	in.Outages = append(in.Outages, faults...)
}

func (in *Injector) pause(most time.Duration) { time.Sleep(time.Duration(in.rng.Int64N(int64(most)))) }

// ServerOutages are the two ways in which a whole server fails, each with its
// repair.
var ServerOutages = map[string]struct{ Begin, End func(*redistest.Server) }{
	"killed": {(*redistest.Server).Kill, (*redistest.Server).Restart},
	"frozen": {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
}
