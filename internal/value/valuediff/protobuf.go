package valuediff

import (
	"encoding/json"
	"reflect"
	"strings"

	"github.com/tiercache/tiercache/internal/value/jsonfield"
)

// ProtobufOneof returns the path of a protobuf oneof in t, which encoding/json can
// write but cannot read once it is set. It does not look into types that unmarshal
// themselves, such as structpb.Value, nor into fields that encoding/json skips.
func ProtobufOneof(t reflect.Type) (path string, ok bool) {
	path, ok = findOneof(t, map[reflect.Type]bool{})
	return strings.TrimPrefix(path, "."), ok
}

func findOneof(t reflect.Type, visited map[reflect.Type]bool) (path string, ok bool) {
	if visited[t] || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return "", false
	}
	visited[t] = true
	switch t.Kind() {
	case reflect.Pointer:
		return findOneof(t.Elem(), visited)
	case reflect.Slice, reflect.Array, reflect.Map:
		if path, ok := findOneof(t.Elem(), visited); ok {
			return "[]" + path, true
		}
	case reflect.Struct:
		for f := range t.Fields() {
			if jsonfield.Skipped(f) {
				continue
			}
			if f.Tag.Get("protobuf_oneof") != "" {
				return "." + f.Name, true
			}
			if path, ok := findOneof(f.Type, visited); ok {
				return "." + f.Name + path, true
			}
		}
	default:
	}
	return "", false
}
