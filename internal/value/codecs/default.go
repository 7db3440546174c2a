package codecs

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/internal/value"
)

// Default describes the codec of a cache that is given none.
func Default(t reflect.Type) Erased {
	if t == reflect.TypeFor[string]() || t == reflect.TypeFor[[]byte]() {
		return Erased{Type: t, Encoding: raw{}, Kind: Raw}
	}
	return Erased{Type: t, Encoding: exact{value.PlanOf(t)}, Kind: Exact}
}

type exact struct{ plan *value.Plan }

func (e exact) Marshal(v any) ([]byte, error)         { return e.plan.Encode(nil, v) }
func (e exact) Unmarshal(data []byte, into any) error { return e.plan.Decode(data, into) }

// raw stores a string or a []byte as it is.
type raw struct{}

// Marshal copies the bytes, which the loader may reuse.
func (raw) Marshal(v any) ([]byte, error) {
	if text, ok := v.(*string); ok {
		return []byte(*text), nil
	}
	return append([]byte{}, *v.(*[]byte)...), nil
}

// Unmarshal is given part of an entry from Redis, all of which would stay in memory although L1
// charges only for the value. So it copies the value if the entry may take a sixteenth more.
func (raw) Unmarshal(data []byte, into any) error {
	if text, ok := into.(*string); ok {
		*text = string(data)
		return nil
	}
	const usualHead = 256
	if size := int64(len(data)); value.Allocated(size+usualHead) > value.Allocated(size)*17/16 {
		data = append([]byte{}, data...)
	}
	*into.(*[]byte) = slices.Clip(data)
	return nil
}

// StandardJSON describes the codec that uses encoding/json.
func StandardJSON(t reflect.Type) Erased {
	return Erased{
		Type: t, Encoding: standardJSON{}, Kind: JSON, TagKeys: []string{"json"}, Lossy: true,
		Advice: "JSON cannot hold every value, such as NaN or a protobuf oneof, so remove Config.Codec or use package codec/protobuf",
	}
}

type standardJSON struct{}

func (standardJSON) Marshal(v any) ([]byte, error)         { return json.Marshal(v) }
func (standardJSON) Unmarshal(data []byte, into any) error { return json.Unmarshal(data, into) }
