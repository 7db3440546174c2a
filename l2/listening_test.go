package l2_test

import (
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

// signalled is a cache that looks at Listening only when ControlRead is called.
type signalled struct {
	seam.Remote
	t            *testing.T
	store        *l2.Store
	link         *redistest.Link
	controlReads task.Broadcast
}

func (*signalled) Apply(seam.Change)    {}
func (*signalled) Distrust()            {}
func (*signalled) AddToFilter([]uint64) {}
func (c *signalled) ControlRead()       { c.controlReads.Notify() }

func (c *signalled) await(signal <-chan struct{}) {
	c.t.Helper()
	select {
	case <-signal:
	case <-patient(c.t).Done():
		c.t.Fatal("the signal never came")
	}
}

func (c *signalled) awaitListening() {
	c.t.Helper()
	for next := c.controlReads.Next(); !c.Listening(); next = c.controlReads.Next() {
		c.await(next)
	}
}

func (c *signalled) awaitNotListening() {
	c.t.Helper()
	redistest.Eventually(c.t, "Listening to be false", func() bool { return !c.Listening() })
}

// The control key is read once a second anyway. Each fault ends just after such
// a read, so a store that relied on the next one would be a second late.
func TestControlReadFollowsPromptlyWhenListeningResumes(t *testing.T) {
	for name, fault := range map[string]func(c *signalled) (end func()){
		"a late heartbeat": func(c *signalled) func() {
			c.link.HoldFeed()
			c.awaitNotListening()
			c.await(c.controlReads.Next())
			return c.link.Heal
		},
		"a lost feed": func(c *signalled) func() {
			c.link.CutFeed()
			c.awaitNotListening()
			c.await(c.controlReads.Next())
			return c.link.Heal
		},
		"a bypass": func(c *signalled) func() {
			c.store.SetBypass(true)
			return func() { c.store.SetBypass(false) }
		},
		"a Clear on its way": func(c *signalled) func() {
			held, release := c.link.HoldNextReply("tc:{orders}:control")
			announced := c.controlReads.Next() // The Clear's message causes a read.
			var clearing sync.WaitGroup
			c.t.Cleanup(clearing.Wait)
			clearing.Go(func() { _, _ = c.Write(c.t.Context(), seam.Change{All: true}) })
			c.await(held)
			c.await(announced)
			return release
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c := &signalled{t: t, link: redistest.NewLink(t, w.Addr())}
			c.store = w.newStore(c.link.Client(), l2.Config{Timeout: time.Second})
			var err error
			c.Remote, err = seam.Reveal(c.store).Attach(seam.Cache{Name: "orders", Listener: c})
			must(t, err)
			c.awaitListening()
			time.Sleep(300 * time.Millisecond) // The reads that starting causes are over.
			c.await(c.controlReads.Next())

			end := fault(c)
			wantEqual(t, "Listening during the fault", c.Listening(), false)
			signal := c.controlReads.Next()
			began := time.Now()
			end()
			c.await(signal)
			c.awaitListening()
			if took := time.Since(began); took > 700*time.Millisecond {
				t.Errorf("the cache learned that it was listening after %v", took)
			}
		})
	}
}
