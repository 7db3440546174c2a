// Package protobuf stores a cache's values as protocol buffers.
package protobuf

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/tiered"
)

// New returns the codec for pointers to the generated message T, as in New[pb.Order]().
// It keeps unknown fields, and tells a nil message from an empty one.
//
// An entry is a miss if another codec wrote it, or if the fields of T, or of any
// message in it, were not the same for its writer.
func New[T any, M interface {
	*T
	proto.Message
}]() tiered.Codec[M] {
	return &codecs.Described[M]{Erased: describe(M(new(T)))}
}

func describe(sample proto.Message) codecs.Erased {
	return codecs.Erased{
		Type: reflect.TypeOf(sample), Encoding: encoding{}, Kind: codecs.Binary,
		Identity: "protobuf " + layoutOf(sample.ProtoReflect().Descriptor()),
		Advice:   "the usual cause is a string field that is not valid UTF-8, which needs the type bytes",
	}
}

// nilMessage stands for a nil pointer, which would otherwise come back as an empty
// message. No message starts with this byte, because no field has the number 0.
var nilMessage = []byte{0}

// encoding allows a message that lacks a required field. That is for the loader's
// caller to judge, as it would be without a cache.
type encoding struct{}

func (encoding) Marshal(v any) ([]byte, error) {
	m := reflect.ValueOf(v).Elem()
	if m.IsNil() {
		return bytes.Clone(nilMessage), nil
	}
	// With its maps sorted, equal messages give equal bytes.
	return proto.MarshalOptions{AllowPartial: true, Deterministic: true}.Marshal(m.Interface().(proto.Message))
}

func (encoding) Unmarshal(data []byte, into any) error {
	m := reflect.ValueOf(into).Elem()
	if bytes.Equal(data, nilMessage) {
		m.SetZero()
		return nil
	}
	m.Set(reflect.New(m.Type().Elem()))
	return proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(data, m.Interface().(proto.Message))
}

// layoutOf describes the fields of root, and of every message that it leads to.
//
// Protobuf reads a field that the writer did not have as its zero value. A cache must
// not serve that as the row's, so entries of another layout are misses. Releases
// compare hashes of this text, so its form must not change.
func layoutOf(root protoreflect.MessageDescriptor) string {
	var text strings.Builder
	messages := []protoreflect.MessageDescriptor{root}
	for i := 0; i < len(messages); i++ { // The list grows as it is read.
		fmt.Fprintf(&text, "%s{", messages[i].FullName())
		for _, f := range fieldsByNumber(messages[i]) {
			fmt.Fprintf(&text, "%d %s %d %d %t", f.Number(), f.Name(), f.Kind(), f.Cardinality(), f.HasPresence())
			if enum := f.Enum(); enum != nil {
				fmt.Fprintf(&text, " %s", enum.FullName())
			}
			if oneof := f.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
				fmt.Fprintf(&text, " in %s", oneof.Name())
			}
			if inner := f.Message(); inner != nil {
				fmt.Fprintf(&text, " %s", inner.FullName())
				if !slices.Contains(messages, inner) {
					messages = append(messages, inner)
				}
			}
			text.WriteString(";")
		}
		text.WriteString("}")
	}
	return text.String()
}

func fieldsByNumber(m protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	fields := make([]protoreflect.FieldDescriptor, m.Fields().Len())
	for i := range fields {
		fields[i] = m.Fields().Get(i)
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	return fields
}
