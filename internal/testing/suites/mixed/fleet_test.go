//go:build release

package mixed_test

import (
	"cmp"
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// bothWays runs test twice, each time on a new Redis: once with the earlier
// release as the writer and the current one as the reader, and once the other
// way round.
func bothWays(t *testing.T, test func(f *fleet, writer, reader release)) {
	t.Helper()
	for _, roles := range [][2]release{{earlier, current}, {current, earlier}} {
		t.Run(roles[0].name+" to "+roles[1].name, func(t *testing.T) {
			test(newFleet(t), roles[0], roles[1])
		})
	}
}

// fleet is one test's Redis, database and processes.
type fleet struct {
	*testing.T
	server    *redistest.Server
	rows      map[string]protocol.Row
	processes []*process
	// options apply to the processes that start from now on. The default kind is
	// "int to string".
	options protocol.Options
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	return &fleet{T: t, server: redistest.Start(t), rows: map[string]protocol.Row{}}
}

// put writes a row, whose value is given as JSON. It tells no cache.
func (f *fleet) put(key, value string, tags ...string) {
	f.Helper()
	f.rows[key] = protocol.Row{Value: json.RawMessage(value), Tags: tags}
	for _, p := range f.processes {
		p.call(protocol.Request{Op: protocol.SetRows, Rows: f.rows})
	}
}

// start runs a process until the test ends, and waits until its cache is ready.
// A new process knows only what Redis tells it.
func (f *fleet) start(r release) *process {
	f.Helper()
	cmd := exec.Command(r.program)
	cmd.Stderr = f.Output()
	input, err := cmd.StdinPipe()
	harness.Must(f, err)
	output, err := cmd.StdoutPipe()
	harness.Must(f, err)
	harness.Must(f, cmd.Start())
	f.Cleanup(func() {
		harness.Must(f, input.Close()) // The driver exits when its input ends.
		harness.Must(f, cmd.Wait())
	})

	p := &process{t: f.T, name: "the " + r.name + " release", requests: json.NewEncoder(input), replies: json.NewDecoder(output)}
	options := f.options
	options.Addr, options.Kind = cmp.Or(options.Addr, f.server.Addr()), cmp.Or(options.Kind, "int to string")
	p.call(protocol.Request{Op: protocol.Open, Options: options, Rows: f.rows})
	p.do(protocol.WaitReady, "")
	f.processes = append(f.processes, p)

	// A process counts a message that it cannot read as a gap, and then checks its
	// copies with Redis. It would give the right answers and hide the mismatch.
	f.Cleanup(func() {
		if counts := p.counts(); !p.hadGaps && (counts.FeedGaps != 0 || counts.Problem != "") {
			f.Errorf("%s had %d feed gaps and the problem %q, want neither", p.name, counts.FeedGaps, counts.Problem)
		}
	})
	return p
}

// process is a running driver.
type process struct {
	t        *testing.T
	name     string
	requests *json.Encoder
	replies  *json.Decoder
	hadGaps  bool // The test has cut its feed.
}

// call sends a request and waits for its reply. Any error ends the test.
func (p *process) call(request protocol.Request) (reply protocol.Reply) {
	p.t.Helper()
	harness.Must(p.t, p.requests.Encode(request))
	harness.Must(p.t, p.replies.Decode(&reply))
	if reply.Error != "" {
		p.t.Fatalf("%s: %s(%s): %s", p.name, request.Op, request.Key, reply.Error)
	}
	return reply
}

// do is call for an operation that takes one key or none.
func (p *process) do(op protocol.Op, key string) protocol.Answer {
	p.t.Helper()
	return p.call(protocol.Request{Op: op, Key: key}).Answer
}

func (p *process) counts() protocol.Counts {
	p.t.Helper()
	return p.call(protocol.Request{Op: protocol.GetCounts}).Counts
}

// want fails the test unless a Lookup of key gives value, fresh, from source.
func (p *process) want(key, value, source string) {
	p.t.Helper()
	want := protocol.Answer{Value: value, Source: source}
	if got := p.do(protocol.Lookup, key); got != want {
		p.t.Errorf("%s: Lookup(%s) = %+v, want %+v", p.name, key, got, want)
	}
}

// await waits until a Lookup of key gives value, fresh, from any source.
func (p *process) await(key, value string) {
	p.t.Helper()
	redistest.Eventually(p.t, p.name+" to answer "+value+" for key "+key, func() bool {
		got := p.do(protocol.Lookup, key)
		return got.Value == value && !got.Stale
	})
}

// beginSlowLoad returns once p holds key's lease and has read its row. The load
// lasts until finish is called, which returns the answer that p's caller got.
func (p *process) beginSlowLoad(key string) (finish func() protocol.Answer) {
	p.t.Helper()
	before := p.counts().Loads
	p.do(protocol.HoldLoads, "")
	p.do(protocol.BeginLookup, key)
	redistest.Eventually(p.t, "the load to begin", func() bool { return p.counts().Loads > before })
	return func() protocol.Answer {
		p.do(protocol.ResumeLoads, "")
		return p.do(protocol.EndLookup, "")
	}
}
