// Package codecs has the default codec, and the means by which this module's codecs
// tell a cache more than the two methods of tiered.Codec can.
package codecs

import "github.com/cespare/xxhash/v2"

// Codec is tiered.Codec, which documents it.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// Kind says how much a cache knows about the bytes of an encoding.
type Kind int

// The kinds of encoding.
const (
	Foreign Kind = iota // It is the user's own, and may keep or change the slices that it handles.
	Raw                 // It is the default for a string or a []byte.
	JSON                // It is the default for any other type.
	Binary              // Its Identity covers the layout of the value's type.
)

// Compression is applied to encoded values. Either method may return the slice that
// it is given, and neither changes it.
type Compression interface {
	Compress([]byte) ([]byte, error)
	Decompress([]byte) ([]byte, error)
}

// Described is a Codec whose parts a cache can see. The cache calls the parts one by
// one, so that it can check the fields of JSON that is stored compressed.
type Described[V any] struct {
	Encoding    Codec[V]
	Kind        Kind
	Compression Compression // Nil for none.
	// Identity differs between any two codecs that cannot share entries. Releases
	// compare its hash, so the way to make it must not change. It is empty for the
	// default and for the user's own, as they were in the first release.
	Identity string
	// Lossy says that Encoding can change a value without an error.
	Lossy bool
	// Advice is added to the error when Encoding fails.
	Advice string
}

// Describe returns what is known about c. A codec of the user's own is Foreign,
// even if it calls one of this module's.
func Describe[V any](c Codec[V]) *Described[V] {
	if d, ok := c.(*Described[V]); ok {
		return d
	}
	return &Described[V]{Encoding: c}
}

// StoredVersion returns the version of the entries that a cache with this codec and
// this Config.Version stores. It is the same whatever the size of an int.
func (d *Described[V]) StoredVersion(version int) int {
	if d.Identity == "" {
		return version
	}
	// The set bit keeps the result far from the small versions that people choose.
	return version ^ int(xxhash.Sum64String(d.Identity)>>34|1<<30)
}

// Marshal encodes v, and compresses the result.
func (d *Described[V]) Marshal(v V) ([]byte, error) {
	encoded, err := d.Encoding.Marshal(v)
	if err != nil {
		return nil, err
	}
	return d.Compress(encoded)
}

// Unmarshal is the reverse of Marshal.
func (d *Described[V]) Unmarshal(stored []byte) (v V, err error) {
	encoded, err := d.Decompress(stored)
	if err != nil {
		return v, err
	}
	return d.Encoding.Unmarshal(encoded)
}

// Compress applies the Compression, if there is one.
func (d *Described[V]) Compress(encoded []byte) ([]byte, error) {
	if d.Compression == nil {
		return encoded, nil
	}
	return d.Compression.Compress(encoded)
}

// Decompress is the reverse of Compress.
func (d *Described[V]) Decompress(stored []byte) ([]byte, error) {
	if d.Compression == nil {
		return stored, nil
	}
	return d.Compression.Decompress(stored)
}
