package codecs

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/internal/value/heapsize"
)

// L1 charges an entry what heapsize says. A small part that kept a large buffer
// alive would take L1 over its budget.
func TestDecodedValuesKeepOnlyWhatL1ChargesFor(t *testing.T) {
	type value struct {
		Plain, Escaped string
		Any            any
		Raw            json.RawMessage
		Own            keepsJSON
		Bytes          []byte
		Names          map[string]string
		Numbers        []int
	}
	codec := newJSONCodec[value]()
	decode := func(numbers int) value {
		v, err := codec.Unmarshal(fmt.Appendf(nil,
			`{"Unknown":%q,"Plain":"a name of some length","Escaped":"a\nname of some length","Any":["a",1.5],"Raw":[1],"Own":"a","Bytes":"QQ==","Names":{"a":"b"},"Numbers":[%s1]}`,
			strings.Repeat("x", 8<<10), strings.Repeat("1,", numbers)))
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
	decode(100_000) // It leaves large buffers in the decoder's pools.
	values := make([]value, 2000)
	before := heaptest.Live()
	var charged int64
	for i := range values {
		if i%500 == 0 {
			decode(20_000)
		}
		values[i] = decode(i % 100)
		charged += heapsize.Of(&values[i])
	}
	kept := heaptest.Live() - before
	t.Logf("kept %d, charged %d", kept, charged)
	if kept > charged+charged/10 {
		t.Errorf("the values keep %d bytes, and are charged %d", kept, charged)
	}
	runtime.KeepAlive(values)
}

func TestFirstValueOfATypeCostsLittle(t *testing.T) {
	type unseen struct{ Rows []row }
	before := heaptest.Live()
	if _, err := newJSONCodec[unseen]().Unmarshal([]byte(`{"Rows":[{"id":1}]}`)); err != nil {
		t.Fatal(err)
	}
	kept := heaptest.Live() - before
	t.Logf("kept %d", kept)
	if kept > 64<<10 {
		t.Errorf("the decoder keeps %d bytes", kept)
	}
}

func TestTextThatAValueKeepsIsNotOverwritten(t *testing.T) {
	t.Parallel()
	codec := newJSONCodec[[]keepsText]()
	first, err := codec.Unmarshal([]byte(`["mine"]`))
	_, _ = codec.Unmarshal([]byte(`["else"]`))
	if err != nil || string(first[0].Got) != "mine" {
		t.Errorf(`got %q, %v; want "mine"`, first, err)
	}
}

func TestErrorsAreThoseOfEncodingJSON(t *testing.T) {
	t.Parallel()
	codec := newJSONCodec[row]()
	for _, text := range []string{`{"id":"a"}`, `{"id":1`, `{"Placed":"a"}`, `{"Photo":"?"}`} {
		_, err := codec.Unmarshal([]byte(text))
		if want := json.Unmarshal([]byte(text), new(row)); !reflect.DeepEqual(err, want) {
			t.Errorf("%s: the error is %#v, want %#v", text, err, want)
		}
	}
	if _, err := codec.Unmarshal([]byte(`[]`)); !errors.As(err, new(*json.UnmarshalTypeError)) {
		t.Errorf("the error is a %T, want a *json.UnmarshalTypeError", err)
	}
}

func BenchmarkDecode(b *testing.B) {
	type order struct {
		ID, Customer, Total int64
		Status, Currency    string
		Placed              time.Time
		Lines               []Base
	}
	data, _ := json.Marshal(order{
		42, 7919, 12_999, "shipped", "EUR", time.Unix(1_700_000_000, 0).UTC(),
		[]Base{{10_001, "Stainless steel kettle, 1.7 l"}, {10_002, "Coffee filters, pack of 100"}, {10_003, "Ceramic mug"}},
	})
	for name, codec := range map[string]jsonCodec[order]{"default": newJSONCodec[order](), "standard": {json.Unmarshal}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := codec.Unmarshal(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
