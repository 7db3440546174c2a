package engine

import (
	"fmt"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// listener applies invalidations to this process, whichever process made them.
// It implements seam.Listener. It may touch the local tier and the filter.
type listener struct {
	keys      *keys.Format
	local     *local.Tier
	lag       *local.Lag    // Nil without ReplicaLag.
	filter    *bloom.Filter // Nil if the cache has none.
	readiness *task.Broadcast
	warnings  *warning.List
}

const unfitKeyWarning = "A key was invalidated whose text no %v can have, so the value that was meant stays cached. " +
	"Compare the key's type with the columns of the outbox's Watch, or with the text that was given to Store.Invalidate."

func (l *listener) Apply(change seam.Change) {
	if change.All {
		if l.filter != nil { // A Clear often follows an import of rows that the filter lacks.
			l.filter.Void()
		}
		l.lag.NoteAll()
		l.local.DropAll()
		return
	}
	l.dropKeys(change.Keys)
	if len(change.Tags) > 0 {
		l.lag.Note(change.Tags...)
		l.lag.Note(format.AnyTag)
		l.local.DropTags(change.Tags)
	}
}

func (l *listener) dropKeys(texts []string) {
	for _, text := range texts {
		if l.filter != nil { // The write may have been an insert.
			l.filter.Add(format.Hash(text))
		}
		if id, ok := l.keys.Parse(text); ok {
			l.lag.Note(id.Hash)
			l.local.Drop(id)
		}
		if !l.keys.Fits(text) {
			l.warnings.Add(fmt.Sprintf(unfitKeyWarning, l.keys.Type()))
		}
	}
}

func (l *listener) Distrust() {
	l.lag.NoteAll()
	l.local.Distrust()
}

func (l *listener) AddToFilter(hashes []uint64) {
	if l.filter != nil {
		for _, hash := range hashes {
			l.filter.Add(hash)
		}
	}
}

func (l *listener) ControlRead() {
	if l.filter != nil {
		l.filter.Wake()
	}
	l.readiness.Notify()
}
