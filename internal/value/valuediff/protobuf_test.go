package valuediff_test

import (
	"reflect"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tiercache/tiercache/internal/value/valuediff"
)

func TestProtobufOneof(t *testing.T) {
	type message structpb.Value // It has the oneof, and not the UnmarshalJSON method.
	type tree struct{ Children []*tree }
	for typ, want := range map[reflect.Type]string{
		reflect.TypeFor[*message]():                   "Kind",
		reflect.TypeFor[box[map[string][]*message]](): "V[][].Kind",
		reflect.TypeFor[skips[*message]]():            "",
		reflect.TypeFor[*structpb.Struct]():           "",
		reflect.TypeFor[*timestamppb.Timestamp]():     "",
		reflect.TypeFor[tree]():                       "",
	} {
		if got, ok := valuediff.ProtobufOneof(typ); got != want || ok != (want != "") {
			t.Errorf("ProtobufOneof(%v) = %q, %v; want %q", typ, got, ok, want)
		}
	}
}

func TestInternalStateOfAMessageIsNotCompared(t *testing.T) {
	empty, stamp := new(emptypb.Empty), timestamppb.Now()
	value, _ := structpb.NewValue(map[string]any{"a": []any{1, "x", nil}})
	for _, m := range []proto.Message{empty, stamp, value} {
		proto.Size(m) // This fills in the state.
	}
	for _, got := range []result{viaJSON(t, empty), viaJSON(t, stamp), viaJSON(t, value)} {
		if got.found {
			t.Error(got.Difference)
		}
	}
}
