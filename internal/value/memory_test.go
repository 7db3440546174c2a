package value_test

import (
	"bytes"
	"math"
	"reflect"
	"testing"
)

// wantSameEncoding compares a type that has a shortcut with one that takes the general way.
func wantSameEncoding[A, B any](t *testing.T, short A, general B) {
	t.Helper()
	got, err := planFor[A]().Encode(nil, &short)
	want, generalErr := planFor[B]().Encode(nil, &general)
	if err != nil || generalErr != nil || !bytes.Equal(got, want) {
		t.Fatalf("a %T is %x, %v; a %T is %x, %v", short, got, err, general, want, generalErr)
	}
	if decoded, copied := roundTrip(t, short), copyOf(short); !reflect.DeepEqual(decoded, short) || !reflect.DeepEqual(copied, short) {
		t.Errorf("%v was decoded as %v, and copied as %v", short, decoded, copied)
	}
	for n := 4; n < len(got); n++ {
		cut := bytes.Clone(got[:n])
		cut[0] = min(cut[0], byte(n-4))
		if planFor[A]().Decode(cut, new(A)) == nil {
			t.Errorf("a %T was decoded from %d of its %d bytes", short, n, len(got))
		}
	}
}

func TestShortcutsChangeNoByte(t *testing.T) {
	type (
		name     string
		settings map[string]any
	)
	wantSameEncoding(t, []float64{1.5, math.Inf(-1), 0}, []struct{ F float64 }{{1.5}, {math.Inf(-1)}, {0}})
	wantSameEncoding(t, [2]float32{1.5, -2}, [2]struct{ F float32 }{{1.5}, {-2}})
	wantSameEncoding(t, settings{"b": 1.5, "a": []any{"x", nil}, "": nil}, map[name]any{"b": 1.5, "a": []any{"x", nil}, "": nil})
}

func TestManyTypesInInterfacesKeepTheirOwnPlans(t *testing.T) {
	var held []any
	for n := range 600 {
		array := reflect.New(reflect.ArrayOf(n+1, reflect.TypeFor[*int]())).Elem()
		array.Index(n).Set(reflect.ValueOf(&n))
		held = append(held, array.Interface())
	}
	for n, copied := range copyOf(held) {
		got, original := reflect.ValueOf(copied).Index(n), reflect.ValueOf(held[n]).Index(n)
		if got.Pointer() == original.Pointer() || got.Elem().Int() != int64(n) {
			t.Fatalf("the last pointer in a %T was not copied", copied)
		}
	}
}
