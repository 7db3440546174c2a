package engine

import (
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// keyFormat is the format of a cache's keys, with the user's Normalize.
type keyFormat struct {
	*keys.Format
	normalize func(key any) any // It may be nil.
	warnings  *warning.List
}

// Normalize returns the one spelling of key.
func (f keyFormat) Normalize(key any) any {
	if f.normalize == nil {
		return key
	}
	return f.normalize(key)
}

// normalizeText is Normalize for a key of which only the text is known.
func (f keyFormat) normalizeText(text string) (normal string) {
	defer func() {
		if recover() != nil { // The text may come from anywhere, and no caller is there to be told.
			normal = text
		}
	}()
	if key := f.Key(text); key != nil {
		if id, err := f.ID(f.Normalize(key)); err == nil {
			return f.Text(f.Own(id))
		}
	}
	return text
}

// storedVariant returns the variant of key's entry in Redis.
func (f keyFormat) storedVariant(key any, id keys.Identity) uint64 {
	if id.Variant == 0 {
		return 0
	}
	variant, problem := f.StoredVariant(key)
	f.warnings.Add(problem)
	return variant
}

// addToFilter calls add with each hash by which the filter is to know key.
func (f keyFormat) addToFilter(key any, add func(hash uint64)) error {
	id, err := f.ID(f.Normalize(key))
	if err != nil {
		return err
	}
	text := f.Text(id)
	add(format.Hash(text))
	if utc, _ := keys.InUTC(text); utc != text {
		add(format.Hash(utc))
	}
	return nil
}
