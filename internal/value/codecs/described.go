// Package codecs turns a cache's values into payloads and back. It has the default codec, and
// the means by which this module's codecs tell a cache more than the two methods of
// tiered.Codec can.
package codecs

import (
	"reflect"

	"github.com/cespare/xxhash/v2"

	"github.com/tiercache/tiercache/internal/value"
)

// Codec is tiered.Codec, which documents it.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// Encoding is a Codec for code that is compiled once. Its parameters of type any hold a
// pointer to a value.
type Encoding interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, into any) error
}

// Kind says how much a cache knows about the bytes of an encoding. The numbers go into
// the seals of entries, so they must not change.
type Kind int

// The kinds of encoding.
const (
	Foreign Kind = iota // It is the user's own, and may keep or change the slices that it handles.
	Raw                 // It is the default for a string or a []byte.
	Exact               // It is the default for any other type.
	JSON                // It is encoding/json, which was the default in earlier releases.
	Binary              // Its Identity covers the layout of the value's type.
)

// Compression is applied to encoded values. Either method may return the slice that
// it is given, and neither changes it.
type Compression interface {
	Compress([]byte) ([]byte, error)
	Decompress([]byte) ([]byte, error)
}

// Erased is the parts of a codec, without its type parameter.
type Erased struct {
	Type        reflect.Type
	Encoding    Encoding
	Kind        Kind
	Compression Compression // Nil for none.
	// Identity goes into the stored version. Releases compare its hash, so the way to make it
	// must not change. It is empty for the default, JSON and the user's own, so that the entries
	// of earlier releases can be read. Their seals tell those three apart.
	Identity string
	// TagKeys are the keys of the tags by which Encoding skips a field, in order of precedence.
	TagKeys []string
	// Lossy says that Encoding can change a value without an error.
	Lossy bool
	// Advice is added to the error when Encoding fails.
	Advice string
}

// StoredVersion returns the version of the entries that a cache with this codec and
// this Config.Version stores. It is the same whatever the size of an int.
func (d *Erased) StoredVersion(version int) int {
	if d.Identity == "" {
		return version
	}
	// The set bit keeps the result far from the small versions that people choose.
	return version ^ int(xxhash.Sum64String(d.Identity)>>34|1<<30)
}

// encode gives any encoding but the default a copy of *v, which lacks the fields that are left
// out, and only if that copy would not overflow its stack.
func (d *Erased) encode(plan *value.Plan, v any) ([]byte, error) {
	if d.Kind == Raw || d.Kind == Exact {
		return d.Encoding.Marshal(v)
	}
	copied := reflect.New(d.Type).Interface()
	plan.Copy(copied, v)
	if err := plan.Vet(copied, d.TagKeys...); err != nil {
		return nil, err
	}
	return d.Encoding.Marshal(copied)
}

func (d *Erased) compress(encoded []byte) ([]byte, error) {
	if d.Compression == nil {
		return encoded, nil
	}
	return d.Compression.Compress(encoded)
}

func (d *Erased) decompress(stored []byte) ([]byte, error) {
	if d.Compression == nil {
		return stored, nil
	}
	return d.Compression.Decompress(stored)
}

func (d *Erased) marshal(v any) ([]byte, error) {
	encoded, err := d.encode(value.PlanOf(d.Type), v)
	if err != nil {
		return nil, err
	}
	return d.compress(encoded)
}

func (d *Erased) unmarshal(stored []byte, into any) error {
	encoded, err := d.decompress(stored)
	if err != nil {
		return err
	}
	return d.Encoding.Unmarshal(encoded, into)
}

// Described is a Codec whose parts a cache can see.
type Described[V any] struct{ Erased }

// Marshal encodes v, and compresses the result.
func (d *Described[V]) Marshal(v V) ([]byte, error) { return d.marshal(&v) }

// Unmarshal is the reverse of Marshal.
func (d *Described[V]) Unmarshal(stored []byte) (V, error) {
	var v V
	err := d.unmarshal(stored, &v)
	return v, err
}

// Erase returns the parts of c, or of the default codec if c is nil. A codec of the user's
// own is Foreign, even if it calls one of this module's.
func Erase[V any](c Codec[V]) Erased {
	switch c := c.(type) {
	case nil:
		return Default(reflect.TypeFor[V]())
	case *Described[V]:
		return c.Erased
	}
	return Erased{Type: reflect.TypeFor[V](), Encoding: foreign[V]{c}}
}

type foreign[V any] struct{ codec Codec[V] }

func (f foreign[V]) Marshal(v any) ([]byte, error) { return f.codec.Marshal(*v.(*V)) }

func (f foreign[V]) Unmarshal(data []byte, into any) (err error) {
	*into.(*V), err = f.codec.Unmarshal(data)
	return err
}
