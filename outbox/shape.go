package outbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// A table's shape sums up what the catalog said when the caches were last known to be right.
// A migration can change rows without firing a trigger, but not without changing that.
// These shapes have a meaning of their own:
const (
	shapeUnknown = ""  // The set is new, so any shape will do.
	shapeUnseen  = "-" // Writes have gone unseen, so none will.
)

// mark is one fact in a shape. Rows may have changed unseen if its value changes.
type mark struct {
	name, value string
	// essential says that they may also have changed if it appears or disappears.
	essential bool
	// isEmpty, if set, is a query that returns true if the appearance has brought no rows.
	isEmpty string
	// onlyWith, if set, names the mark that must change too for a change of this one to count.
	onlyWith string
}

// never names no mark.
const never = "-"

// always is the isEmpty of what brings no rows.
const always = "SELECT 1"

// vitalMark is for what may be added freely, and takes values with it when it goes.
func vitalMark(name, value string) mark {
	return mark{name: name, value: value, essential: true, isEmpty: always}
}

func (m mark) bringsNoRows(ctx context.Context, c client) (bool, error) {
	if m.isEmpty == always {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*lockWait)
	defer cancel()
	return queryOne[bool](ctx, c, m.isEmpty)
}

const essentialSign = "!"

func (m mark) key() string {
	if m.essential {
		return essentialSign + shortHash(m.name)
	}
	return shortHash(m.name)
}

func shortHash(text string) string { return fmt.Sprintf("%012x", format.Hash(text)>>16) }

func (l layout) shape() string {
	if l.health.missesWrites() {
		return shapeUnseen
	}
	return strings.Join(distinct(mapped(l.marks, func(m mark) string { return m.key() + ":" + shortHash(m.value) })), " ")
}

// changedSince reports whether rows may have changed unseen since the table had that shape.
func (l layout) changedSince(ctx context.Context, c client, shape string) (bool, error) {
	switch {
	case shape == l.shape():
		return false, nil
	case l.health.missesWrites(), shape == shapeUnseen:
		return true, nil
	case shape == shapeUnknown:
		return false, nil
	}
	former := map[string]string{}
	for field := range strings.FieldsSeq(shape) {
		key, value, _ := strings.Cut(field, ":")
		former[key] = value
	}
	differs := map[string]bool{"": true}
	for _, m := range l.marks {
		differs[m.name] = former[m.key()] != shortHash(m.value)
	}
	for _, m := range l.marks {
		value, known := former[m.key()]
		delete(former, m.key())
		switch {
		case known && value == shortHash(m.value), !known && !m.essential, !differs[m.onlyWith]:
		case known, m.isEmpty == "":
			return true, nil
		default:
			if empty, err := m.bringsNoRows(ctx, c); !empty {
				return true, err
			}
		}
	}
	for key := range former {
		if strings.HasPrefix(key, essentialSign) {
			return true, nil
		}
	}
	return false, nil
}
