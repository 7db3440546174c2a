package stat

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	topSlots  = 64 // A key with more than 1/topSlots of a window's events is always found.
	topWindow = 30 * time.Second
	// minShare is the least share of the events that makes a key frequent.
	minShare = 0.01
	// minSamples is for a key that has nearly all the samples, which a few can have by chance.
	minSamples = 10
)

// Top finds the most frequent keys of the last minute or so in constant memory.
// It runs Misra and Gries's algorithm over the current window and the one before.
type Top struct {
	mu            sync.Mutex
	current, last window
}

type window struct {
	began  mono.Time
	events uint64
	hashes [topSlots]uint64
	credit [topSlots]uint32 // The algorithm's counter. A slot without credit is free.
	seen   [topSlots]uint32 // Events since the key took its slot: never an overestimate.
	texts  [topSlots][]byte // Each is used again by the next key in its slot.
}

// Frequent is a key with its events per second, and its share of all events.
type Frequent struct {
	Key         string
	Rate, Share float64
	events      float64
}

// IsPrecise is for events that are a sample. It reports whether they give Share to within
// a sixth, as one standard deviation. With fewer, the key that leads is only the luckiest.
func (f Frequent) IsPrecise() bool { return f.events >= max(6*6*(1-f.Share), minSamples) }

// NewTop returns a Top that has seen nothing.
func NewTop() *Top {
	t := new(Top)
	t.current.began = mono.Now()
	t.last.began = t.current.began
	return t
}

// Observe counts an event for a key, unless that would mean waiting for a lock.
// If the key is new to it, it has appendText write the key's text into its own memory.
func (t *Top) Observe(hash uint64, now mono.Time, appendText func([]byte) []byte) {
	if !t.mu.TryLock() {
		return
	}
	defer t.mu.Unlock()
	t.rotate(now)
	w := &t.current
	w.events++
	i := slices.Index(w.hashes[:], hash)
	if i < 0 || w.seen[i] == 0 { // A slot that was never used has the hash 0.
		if i = slices.Index(w.credit[:], 0); i < 0 {
			for j := range w.credit {
				w.credit[j]--
			}
			return
		}
		w.hashes[i], w.texts[i], w.seen[i] = hash, appendText(w.texts[i][:0]), 0
	}
	w.credit[i]++
	w.seen[i]++
}

// Most returns up to n keys, the most frequent first. It leaves out those that
// may have reached minShare by luck.
func (t *Top) Most(n int) []Frequent {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := mono.Now()
	t.rotate(now)
	counts, keys := map[uint64]uint32{}, map[uint64]string{}
	for _, w := range []*window{&t.last, &t.current} {
		for i, hash := range w.hashes {
			if w.seen[i] > 0 {
				counts[hash] += w.seen[i]
				keys[hash] = string(w.texts[i])
			}
		}
	}
	seconds := max(now.Sub(t.last.began).Seconds(), 1)
	events := float64(t.last.events + t.current.events)
	var most []Frequent
	for hash, count := range counts {
		if standsOut(float64(count), events) {
			most = append(most, Frequent{keys[hash], float64(count) / seconds, float64(count) / events, float64(count)})
		}
	}
	slices.SortFunc(most, func(a, b Frequent) int { return cmp.Compare(b.Rate, a.Rate) })
	return most[:min(n, len(most))]
}

// standsOut reports whether count is two standard deviations above minShare of the events.
// That takes five events at least, so a few keys among many do not get there by chance.
func standsOut(count, events float64) bool { return count-2*math.Sqrt(count) >= minShare*events }

func (t *Top) rotate(now mono.Time) {
	if now.Sub(t.current.began) >= topWindow {
		t.startWindow(now)
	}
}

// startWindow copies windows through its frame, which takes kilobytes. As a part of
// rotate, it would make the stack of every load's goroutine grow.
//
//go:noinline
func (t *Top) startWindow(now mono.Time) {
	if now.Sub(t.current.began) >= 2*topWindow {
		t.last.restart(now)
		t.current.restart(now)
		return
	}
	t.last, t.current = t.current, t.last
	t.current.restart(t.last.began.Add(topWindow))
}

// restart empties w, but keeps the memory of its texts.
func (w *window) restart(began mono.Time) { *w = window{began: began, texts: w.texts} }
