package codec_test

// The tests of internal/value that need another module are here, where no user's go mod tidy finds them.

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/big"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/typepb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/internal/value/jsonshape"
)

func planFor[V any]() *value.Plan { return value.PlanOf(reflect.TypeFor[V]()) }

func roundTrip[V any](t *testing.T, v V) (decoded V) {
	t.Helper()
	data, err := planFor[V]().Encode(nil, &v)
	if err = errors.Join(err, planFor[V]().Decode(data, &decoded)); err != nil {
		t.Fatalf("%T: %v", v, err)
	}
	return decoded
}

func copyOf[V any](v V) V { return value.Copy(planFor[V](), &v) }

func wantExact[V any](t *testing.T, v V) {
	t.Helper()
	if decoded, copied := roundTrip(t, v), copyOf(v); !reflect.DeepEqual(decoded, v) || !reflect.DeepEqual(copied, v) {
		t.Errorf("%#v was decoded as %#v, and copied as %#v", v, decoded, copied)
	}
}

func TestColumnsOfPgxComeBackEqual(t *testing.T) {
	wantExact(t, pgtype.Numeric{Int: big.NewInt(15), Exp: 3, Valid: true})
	wantExact(t, pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true})
	wantExact(t, pgtype.Hstore{"a": nil, "b": new("")})
	wantExact(t, pgtype.UUID{Bytes: [16]byte{1}})
	wantExact(t, pgtype.Range[pgtype.Int4]{LowerType: pgtype.Inclusive})
}

func TestProtobufMessageWithoutOneofIsStored(t *testing.T) {
	m := &typepb.Type{Name: "t", Fields: []*typepb.Field{{Number: 1}}}
	m.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 1})
	before, _ := planFor[*typepb.Type]().Encode(nil, &m)
	proto.Size(m) // This fills in the state.
	if after, _ := planFor[*typepb.Type]().Encode(nil, &m); !bytes.Equal(before, after) || !proto.Equal(roundTrip(t, m), m) {
		t.Errorf("the bytes went from %x to %x, and give %v", before, after, roundTrip(t, m))
	}
}

func TestOneofIsRefusedAsPartOfAMessage(t *testing.T) {
	const want = "the value at Kind is an interface that holds a *structpb.Value_StringValue"
	_, err := planFor[*structpb.Value]().Encode(nil, new(structpb.NewStringValue("s3cret")))
	if u, ok := errors.AsType[*value.Unstorable](err); !ok || u.Error() != want || !u.InMessage {
		t.Errorf("the error is %#v, want %q", err, want)
	}
}

func TestCopyGoesIntoAMessageInAnInterface(t *testing.T) {
	loaded := structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{structpb.NewBoolValue(true)}})
	got := copyOf([]any{loaded})[0].(*structpb.Value)
	if !proto.Equal(got, loaded) {
		t.Fatalf("the copy is %v, want %v", got, loaded)
	}
	got.GetListValue().Values[0].Kind.(*structpb.Value_BoolValue).BoolValue = false
	if !loaded.GetListValue().Values[0].GetBoolValue() {
		t.Error("changing the copy changed the original")
	}
}

func wantNoDifferenceViaJSON[V any](t *testing.T, loaded V) {
	t.Helper()
	var decoded V
	err := json.Unmarshal(must(json.Marshal(&loaded)), &decoded)
	if found := planFor[V]().Compare(&loaded, &decoded); err != nil || found != nil {
		t.Errorf("%T: found %v, %v", loaded, found, err)
	}
}

func TestHarmlessChangesInColumnsAndMessagesAreNotReported(t *testing.T) {
	message := must(structpb.NewValue(map[string]any{"a": []any{1, "x", nil}}))
	proto.Size(message) // This fills in the state.
	wantNoDifferenceViaJSON(t, message)
	wantNoDifferenceViaJSON(t, pgtype.Timestamptz{Time: time.Now(), Valid: true})
}

func TestJSONLeavesOutNoFieldOfAMessage(t *testing.T) {
	if !jsonshape.Of(reflect.TypeFor[*typepb.Type]()).Complete {
		t.Error("Complete is false")
	}
}

func TestEstimateOfAMessageIsCloseToTheHeap(t *testing.T) {
	build := func() *wrapperspb.StringValue {
		m := wrapperspb.String(string(make([]byte, 1000)))
		proto.Size(m) // Any use links it to its descriptors.
		return m
	}
	build() // It sets up those.
	messages := make([]*wrapperspb.StringValue, 500)
	before := heaptest.Live()
	for i := range messages {
		messages[i] = build()
	}
	measured := (heaptest.Live() - before) / int64(len(messages))
	if got := planFor[*wrapperspb.StringValue]().Size(&messages[0]); got < measured*3/4 || got > measured*3/2 {
		t.Errorf("estimated %d bytes, measured %d", got, measured)
	}
	runtime.KeepAlive(messages)
}
