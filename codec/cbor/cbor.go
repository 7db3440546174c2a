// Package cbor stores a cache's values as CBOR, a standard format that other tools can read.
// Unlike JSON, it keeps NaN, wide integers in an interface, and strings that are not UTF-8.
package cbor

import (
	"math"
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/tiered"
)

// New returns the codec for V. Fields follow their cbor tags, or else their json tags.
// MarshalCBOR, MarshalBinary and MarshalText methods are used, and MarshalJSON is not.
// Unlike the default codec it is not exact, and the cache warns of a value that changes.
//
// An entry is a miss if another codec wrote it, or if the fields of V, at any depth,
// were not the same for its writer.
func New[V any]() tiered.Codec[V] {
	return &codecs.Described[V]{Erased: describe(reflect.TypeFor[V]())}
}

func describe(t reflect.Type) codecs.Erased {
	return codecs.Erased{
		Type: t, Encoding: codec{}, Kind: codecs.Binary, Identity: "cbor " + layoutOf(t).text.String(),
		TagKeys: []string{"cbor", "json"}, Lossy: true,
	}
}

// The library's defaults suit small messages from strangers. They would round times to
// seconds, and refuse to read back a long slice or a string that is not UTF-8.
var (
	encoder = must(cbor.EncOptions{
		Time:          cbor.TimeRFC3339Nano,
		TimeTag:       cbor.EncTagRequired, // A time in an interface then comes back as a time.
		NaNConvert:    cbor.NaNConvertNone,
		InfConvert:    cbor.InfConvertNone,
		BigIntConvert: cbor.BigIntConvertNone,
		OmitEmpty:     cbor.OmitEmptyGoValue,
		TextMarshaler: cbor.TextMarshalerTextString,
	}.EncMode())
	decoder = must(cbor.DecOptions{
		MaxNestedLevels:   math.MaxUint16,
		MaxArrayElements:  math.MaxInt32,
		MaxMapPairs:       math.MaxInt32,
		UTF8:              cbor.UTF8DecodeInvalid,
		IntDec:            cbor.IntDecConvertSignedOrBigInt,
		BigIntDec:         cbor.BigIntDecodePointer,
		DefaultMapType:    reflect.TypeFor[map[string]any](),
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		TextUnmarshaler:   cbor.TextUnmarshalerTextString,
	}.DecMode())
)

func must[T any](mode T, err error) T {
	if err != nil {
		panic(err) // The options are constants.
	}
	return mode
}

type codec struct{}

func (codec) Marshal(v any) ([]byte, error)         { return encoder.Marshal(v) }
func (codec) Unmarshal(data []byte, into any) error { return decoder.Unmarshal(data, into) }
