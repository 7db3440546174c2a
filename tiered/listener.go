package tiered

import (
	"fmt"
	"reflect"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// listener applies invalidations to this process, whichever process made them.
// It implements seam.Listener. It may touch the local tier and the filter.
type listener[K comparable, V any] struct {
	keys      keys.Format[K]
	local     *localTier[K, V]
	filter    *bloom.Filter[K] // Nil if the cache has none.
	readiness *task.Broadcast
	warnings  *warning.List
}

const unfitKeyWarning = "A key was invalidated whose text no %v can have, so the value that was meant stays cached. " +
	"Compare the key's type with the columns of the outbox's Watch, or with the text that was given to Store.Invalidate."

func (l *listener[K, V]) Apply(change seam.Change) {
	if change.All {
		if l.filter != nil { // A Clear often follows an import of rows that the filter lacks.
			l.filter.Void()
		}
		l.local.DropAll()
		return
	}
	l.dropKeys(change.Keys)
	if len(change.Tags) > 0 {
		l.local.DropTags(change.Tags)
	}
}

func (l *listener[K, V]) dropKeys(texts []string) {
	for _, text := range texts {
		if l.filter != nil { // The write may have been an insert.
			l.filter.Add(format.Hash(text))
		}
		if id, ok := l.keys.Parse(text); ok {
			l.local.Drop(id)
		}
		if !l.keys.Fits(text) {
			l.warnings.Add(fmt.Sprintf(unfitKeyWarning, reflect.TypeFor[K]()))
		}
	}
}

func (l *listener[K, V]) Distrust() { l.local.Distrust() }

func (l *listener[K, V]) AddToFilter(hashes []uint64) {
	if l.filter != nil {
		for _, hash := range hashes {
			l.filter.Add(hash)
		}
	}
}

func (l *listener[K, V]) ControlRead() {
	if l.filter != nil {
		l.filter.Wake()
	}
	l.readiness.Notify()
}
