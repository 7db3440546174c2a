package transport

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/task"
)

// routeEvents takes the events that a change of routes may cause.
type routeEvents struct{ Events }

func (routeEvents) EpochBegan()                          {}
func (routeEvents) MayHaveRecovered()                    {}
func (routeEvents) IncarnationChanged(_, _ *Incarnation) {}

// twoMasters returns masters with two slots and one, whose feeds answer a heartbeat at once.
// Nothing is started, so no client ever connects.
func twoMasters(tb testing.TB) (tr *Transport, first, second *Node) {
	tr = &Transport{common: &common{Config: Config{Events: routeEvents{}, Tasks: task.NewGroup()}}}
	client := redis.NewClient(&redis.Options{})
	tb.Cleanup(func() { _ = client.Close() })
	first, second = newNode(tr.common, client), newNode(tr.common, client)
	for _, n := range []*Node{first, second} {
		n.feed.Store(&feed{nextHeartbeat: newHeartbeat()})
		n.feed.Load().nextHeartbeat.finish(true)
	}
	tr.routes.Store(&routes{nodes: []*Node{first, second}, owners: &slotOwners{first, first, second}})
	return tr, first, second
}

func TestMasterThatRecoversDuringACatchUpDoesNotCount(t *testing.T) {
	tr, late, prompt := twoMasters(t)
	late.feed.Load().late.Store(true)
	caughtUp := tr.CatchUp(t.Context())
	late.feed.Load().late.Store(false)
	if caughtUp.All() || caughtUp.Includes(late) || !caughtUp.Includes(prompt) {
		t.Errorf("CatchUp = %+v, want the prompt master alone", caughtUp)
	}
}

func TestSlotThatLeavesAMasterIsAGapUnlessThatMasterIsStillHeard(t *testing.T) {
	for name, tc := range map[string]struct {
		fault   func(from *Node)
		moved   int // How many of its two slots the first master loses.
		wantGap bool
	}{
		"it leaves a heartbeat unanswered": {func(n *Node) { n.feed.Load().nextHeartbeat.answered = false }, 1, true},
		"it is heard":                      {func(*Node) {}, 1, false},
		"its feed is down":                 {func(n *Node) { n.feed.Store(nil) }, 1, true},
		"its heartbeat is late":            {func(n *Node) { n.feed.Load().late.Store(true) }, 1, true},
		"it is retired":                    {func(*Node) {}, 2, true},
		"no slot moves":                    {func(n *Node) { n.feed.Store(nil) }, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			tr, from, to := twoMasters(t)
			old := tr.routes.Load()
			tc.fault(from)

			owners := new(*old.owners)
			for slot := range tc.moved {
				owners[slot] = to
			}
			tr.switchRoutes(old, owners, old.nodes, tr.CatchUp(t.Context()))
			if gap := tr.Epoch() > 0; gap != tc.wantGap || tr.Gaps() != tr.Epoch() {
				t.Errorf("the epoch is %d after %d gaps, want a gap = %v", tr.Epoch(), tr.Gaps(), tc.wantGap)
			}
		})
	}
}
