package valuediff

import (
	"reflect"
	"unicode/utf8"
)

// reserve returns the number of steps at which a slice or a map stops. Each may
// use half of what is left, so that a huge one does not hide the fields after it.
func (c *comparer) reserve() int { return max(c.steps/2, 0) }

func (c *comparer) compareElements(a, b reflect.Value) findings {
	if a.Len() != b.Len() {
		return differs(a, Changed)
	}
	reserve := c.reserve()
	var found findings
	for i := 0; i < a.Len() && c.steps > reserve; i++ {
		found = found.with(c.compareElement(a.Index(i), b.Index(i)))
	}
	return found
}

func (c *comparer) compareElement(a, b reflect.Value) findings {
	found := c.compare(a, b)
	for _, d := range found {
		d.Path = "[]" + d.Path
	}
	return found
}

func (c *comparer) compareMaps(a, b reflect.Value) findings {
	if a.Len() != b.Len() && (a.Len() == 0 || b.Len() == 0) {
		return differs(a, Changed)
	}
	reserve := c.reserve()
	var found findings
	for entry := a.MapRange(); c.steps > reserve && entry.Next(); {
		key := entry.Key()
		other := b.MapIndex(key)
		switch {
		case other.IsValid():
			found = found.with(c.compareElement(addressable(entry.Value()), addressable(other)))
		case key.Kind() == reflect.String && !utf8.ValidString(key.String()):
			found = found.with(differs(a, InvalidUTF8))
		case key.Kind() == reflect.String || key.CanInt() || key.CanUint():
			found = found.with(differs(a, MapKeys))
		default:
			found = found.with(c.searchMap(addressable(key), addressable(entry.Value()), b, reserve))
		}
	}
	return found.with(unless(a.Len() == b.Len(), a, MapKeys))
}

// searchMap looks through b for an entry whose key is equal by our rules and not
// by ==, as a time.Time can be.
func (c *comparer) searchMap(key, value, b reflect.Value, reserve int) findings {
	d := differs(b, MapKeys)
	for entry := b.MapRange(); d != nil && entry.Next(); {
		if c.steps <= reserve {
			return nil
		}
		if c.compare(key, addressable(entry.Key())) == nil {
			d = c.compareElement(value, addressable(entry.Value()))
		}
	}
	return d
}
