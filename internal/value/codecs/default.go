package codecs

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/internal/value/heapsize"
	"github.com/tiercache/tiercache/internal/value/valuediff"
)

type bytesCodec struct{}

// Marshal copies v, which the loader may reuse.
func (bytesCodec) Marshal(v []byte) ([]byte, error) { return append([]byte{}, v...), nil }

// Unmarshal is given part of an entry from Redis, all of which would stay in memory although L1
// charges only for the value. So it copies the value if the entry may take a sixteenth more.
func (bytesCodec) Unmarshal(b []byte) ([]byte, error) {
	const usualHead = 256
	if size := int64(len(b)); heapsize.Allocated(size+usualHead) > heapsize.Allocated(size)*17/16 {
		b = slices.Clone(b)
	}
	return slices.Clip(b), nil
}

type stringCodec struct{}

func (stringCodec) Marshal(v string) ([]byte, error)   { return []byte(v), nil }
func (stringCodec) Unmarshal(b []byte) (string, error) { return string(b), nil }

// jsonCodec always writes with encoding/json, so the choice of decoder changes no stored byte.
type jsonCodec[V any] struct {
	decode func(data []byte, into any) error
}

func newJSONCodec[V any]() jsonCodec[V] {
	if suitsFastDecoder(reflect.TypeFor[V]()) {
		return jsonCodec[V]{decodeFast}
	}
	return jsonCodec[V]{json.Unmarshal}
}

// Marshal passes a pointer, so that methods on *V are found, as they are by Unmarshal.
func (jsonCodec[V]) Marshal(v V) ([]byte, error) { return json.Marshal(&v) }

func (c jsonCodec[V]) Unmarshal(b []byte) (V, error) {
	var v V
	err := c.decode(b, &v)
	return v, err
}

// Default returns the codec of a cache that is given none, and what is wrong with
// it for a V, if anything.
func Default[V any]() (*Described[V], string) {
	if c, ok := any(bytesCodec{}).(Codec[V]); ok {
		return &Described[V]{Encoding: c, Kind: Raw}, ""
	}
	if c, ok := any(stringCodec{}).(Codec[V]); ok {
		return &Described[V]{Encoding: c, Kind: Raw}, ""
	}
	advice := protobufAdvice(reflect.TypeFor[V]())
	problem := lostInJSON(reflect.TypeFor[V](), nil)
	if problem != "" {
		problem = cmp.Or(advice, problem)
	}
	return &Described[V]{Encoding: newJSONCodec[V](), Kind: JSON, Lossy: true, Advice: advice}, problem
}

// lostInJSON says why nothing of a t would survive JSON, or returns "". The types
// in path are those that contain t.
func lostInJSON(t reflect.Type, path []reflect.Type) string {
	if slices.Contains(path, t) || decodesAs[json.Unmarshaler](t) || decodesAs[encoding.TextUnmarshaler](t) {
		return ""
	}
	path = append(path, t)
	switch t.Kind() {
	case reflect.Map:
		if k := reflect.Zero(t.Key()); k.Kind() != reflect.String && !k.CanInt() && !k.CanUint() && !decodesAs[encoding.TextUnmarshaler](t.Key()) {
			return fmt.Sprintf("JSON cannot encode the keys of %v", t)
		}
		return lostInJSON(t.Elem(), path)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return lostInJSON(t.Elem(), path)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Sprintf("JSON cannot encode %v", t)
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Sprintf("JSON cannot decode into the interface %v", t)
		}
	case reflect.Struct:
		for f := range t.Fields() {
			seen := f.IsExported() || (f.Anonymous && f.Type.Kind() == reflect.Struct)
			if seen && f.Type.Size() > 0 && f.Tag.Get("json") != "-" && lostInJSON(f.Type, path) == "" {
				return ""
			}
		}
		if t.Size() > 0 {
			return fmt.Sprintf("JSON would keep none of the fields of %v; export some", t)
		}
	default:
	}
	return ""
}

func decodesAs[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// protobufAdvice says what to do if t has a protobuf oneof in it, or else returns "".
func protobufAdvice(t reflect.Type) string {
	path, found := valuediff.ProtobufOneof(t)
	if !found {
		return ""
	}
	return fmt.Sprintf("JSON cannot decode the protobuf oneof %s, so set Config.Codec to the one in package codec/protobuf, or another that calls proto.Marshal and proto.Unmarshal", path)
}
