package codecs

import "reflect"

// Erased is a cache's codec without its type parameter. It takes each value as a pointer to it.
type Erased struct {
	Type      reflect.Type
	Marshal   func(value any) ([]byte, error)
	Unmarshal func(data []byte, into any) error

	// These are from the Described.
	Kind                 Kind
	Lossy                bool
	Advice               string
	Compress, Decompress func([]byte) ([]byte, error)
	StoredVersion        func(version int) int

	// Problem says why there is no default codec for the type, if none was given.
	Problem string
}

// Erase returns c as an Erased, or the default codec if c is nil.
func Erase[V any](c Codec[V]) Erased {
	var problem string
	if c == nil {
		c, problem = Default[V]()
	}
	d := Describe(c)
	return Erased{
		Type:    reflect.TypeFor[V](),
		Marshal: func(value any) ([]byte, error) { return d.Encoding.Marshal(*value.(*V)) },
		Unmarshal: func(data []byte, into any) (err error) {
			*into.(*V), err = d.Encoding.Unmarshal(data)
			return err
		},
		Kind: d.Kind, Lossy: d.Lossy, Advice: d.Advice, Compress: d.Compress, Decompress: d.Decompress, StoredVersion: d.StoredVersion,
		Problem: problem,
	}
}
