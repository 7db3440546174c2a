package load

import (
	"slices"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/limiter"
)

// hungCalls are the calls of the loader that outlived LoadTimeout. Each keeps its
// slot at the limiter, so one key may have only a few. The lock of its Health guards it.
type hungCalls struct {
	limiter *limiter.Limiter
	calls   []hungCall
}

type hungCall struct {
	ids      map[keys.Identity]bool
	returned <-chan struct{}
}

func (c hungCall) hasReturned() bool {
	select {
	case <-c.returned:
		return true
	default:
		return false
	}
}

// markHung notes that a call for ids is still running, until returned is closed.
func (h *Health) markHung(ids []keys.Identity, returned <-chan struct{}) {
	call := hungCall{make(map[keys.Identity]bool, len(ids)), returned}
	for _, id := range ids {
		call.ids[id] = true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hung.calls = append(h.hung.calls, call)
}

// count forgets the calls that have returned. It reports whether id is in too many of
// the rest, and whether it is to blame for that: it has hung twice in calls of its own.
func (h *hungCalls) count(id keys.Identity) (tooMany, toBlame bool) {
	h.calls = slices.DeleteFunc(h.calls, hungCall.hasReturned)
	all, alone := 0, 0
	for _, call := range h.calls {
		if call.ids[id] {
			all++
			if len(call.ids) == 1 {
				alone++
			}
		}
	}
	tooMany = all >= 2 && all >= h.limiter.Stats().Limits.MaxInFlight/4
	return tooMany, tooMany && alone >= 2
}

// hangs reports whether a further call for id would be refused.
func (h *Health) hangs(id keys.Identity) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, toBlame := h.hung.count(id)
	return toBlame
}
