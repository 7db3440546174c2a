package l2

import (
	"slices"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
)

// namespace is what a store keeps for one cache name. Any number of typed
// caches may be attached to it. A job that only invalidates attaches none.
type namespace struct {
	*backend
	name     string
	keyNames format.Names
	commands commands
	control  controlState

	caches    attachedCaches
	journal   *journal.Journal
	holds     sharedList[outboxHolds]
	seizes    seizes
	mirror    mirror
	view      atomic.Pointer[controlView] // Nil until the control key has been read.
	oversized atomic.Uint64               // Counts values over Config.MaxValueBytes.

	// classes is nil unless the database finds the cache's rows by several spellings.
	classes atomic.Pointer[seam.Classes]
	// filterNews is when another store last said that its build of the filter had ended.
	filterNews atomic.Pointer[mono.Time]
}

func newNamespace(b *backend, name string) *namespace {
	ns := &namespace{backend: b, name: name, keyNames: format.NamesOf(b.cfg.Prefix, name)}
	ns.journal = new(journal.Journal)
	ns.commands = newCommands(ns)
	ns.control.init(ns)
	return ns
}

// entryKey returns the name in Redis of the entry for a key's text.
func (ns *namespace) entryKey(text string) string { return ns.keyNames.Entry + text }

// messageHead returns how this store's feed messages on a topic start.
func (ns *namespace) messageHead(topic format.Topic) string {
	return format.MessageHead(topic, ns.origin, ns.name)
}

// attachedCache is a typed cache that uses a namespace.
type attachedCache struct {
	seam.Cache
	// firstControlRead is done once an attempt to read the control key for this
	// cache has ended, well or badly.
	firstControlRead *firstContact
}

type attachedCaches struct{ sharedList[attachedCache] }

// notify calls f with the listener of each cache.
func (a *attachedCaches) notify(f func(seam.Listener)) {
	for _, c := range a.all() {
		f(c.Listener)
	}
}

// apply has each cache drop what a change invalidates.
func (a *attachedCaches) apply(change seam.Change) {
	for _, c := range a.all() {
		c.Listener.Apply(change)
	}
}

// inEverySpelling returns change with the other texts under which its keys may be cached.
func (a *attachedCaches) inEverySpelling(change seam.Change) seam.Change {
	change.Keys = slices.Clip(change.Keys)
	for _, c := range a.all() {
		if c.Normalize == nil {
			continue
		}
		for _, text := range change.Keys {
			if normal := c.Normalize(text); normal != text {
				change.Keys = append(change.Keys, normal)
			}
		}
	}
	return change.InEveryZone()
}
