package jsonshape_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/value/jsonshape"
)

// randomStruct returns a type that depends on seed alone, less the fields that drop picks.
func randomStruct(seed uint64, depth int, drop func() bool) reflect.Type {
	r := rand.New(rand.NewPCG(seed, 0))
	var fields []reflect.StructField
	for i := range 1 + r.IntN(4) {
		t := []reflect.Type{reflect.TypeFor[bool](), reflect.TypeFor[int](), reflect.TypeFor[string](), reflect.TypeFor[[]byte]()}[r.IntN(4)]
		if depth > 0 && r.IntN(2) == 0 {
			t = randomStruct(r.Uint64(), depth-1, drop)
		}
		t = []reflect.Type{t, t, reflect.PointerTo(t), reflect.SliceOf(t), reflect.MapOf(reflect.TypeFor[string](), t)}[r.IntN(5)]
		tag := fmt.Sprintf(`json:"%s%d%s"`, []string{"f", "É", "<"}[r.IntN(3)], i, []string{"", ",omitempty"}[r.IntN(2)])
		if i == 0 || !drop() {
			fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: t, Tag: reflect.StructTag(tag)})
		}
	}
	return reflect.StructOf(fields)
}

// fill gives v random contents, of which many are empty.
func fill(r *rand.Rand, v reflect.Value) {
	if v.Kind() != reflect.Struct && r.IntN(3) == 0 {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(r, field)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(r, v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), r.IntN(3), 2))
		for i := range v.Len() {
			fill(r, v.Index(i))
		}
	case reflect.Map:
		elem := reflect.New(v.Type().Elem()).Elem()
		fill(r, elem)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf(`k":`), elem)
	case reflect.String:
		v.SetString([]string{"x", `\`, `"},{"f0":[`, "null", "é\n"}[r.IntN(5)])
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int:
		v.SetInt(r.Int64N(200) - 100)
	default:
	}
}

func parse(t *testing.T, payload []byte) (doc any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber()
	if err := decoder.Decode(&doc); err != nil {
		t.Fatal(err)
	}
	return doc
}

// lacks is a slow and plain Missing, for types that embed nothing and documents that decode into them.
func lacks(t reflect.Type, doc any, writerKnown bool) bool {
	if t == reflect.TypeFor[time.Time]() {
		return false
	}
	if doc == nil {
		return t.Kind() != reflect.Pointer && t.Kind() != reflect.Slice && t.Kind() != reflect.Map
	}
	list, _ := doc.([]any)
	members, _ := doc.(map[string]any)
	switch t.Kind() {
	case reflect.Pointer:
		return lacks(t.Elem(), doc, writerKnown)
	case reflect.Struct:
		return lacksField(t, members, writerKnown)
	case reflect.Array:
		if len(list) < t.Len() {
			return true
		}
		list = list[:t.Len()]
	default:
		for _, member := range members {
			list = append(list, member)
		}
	}
	return slices.ContainsFunc(list, func(elem any) bool { return lacks(t.Elem(), elem, writerKnown) })
}

func lacksField(t reflect.Type, members map[string]any, writerKnown bool) bool {
	anyFound := false
	for f := range t.Fields() {
		name, option, _ := strings.Cut(f.Tag.Get("json"), ",")
		found := false
		for key, member := range members {
			if strings.EqualFold(key, cmp.Or(name, f.Name)) {
				found, anyFound = true, true
				if lacks(f.Type, member, writerKnown) {
					return true
				}
			}
		}
		if !found && (writerKnown || option == "" || f.Type.Kind() == reflect.Struct) {
			return true
		}
	}
	return !anyFound && len(members) > 0
}

func randomPayload(t *testing.T, r *rand.Rand, typ reflect.Type) []byte {
	t.Helper()
	v := reflect.New(typ)
	fill(r, v.Elem())
	return encode(t, v.Interface())
}

func TestMissingAgreesWithTheReference(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 1))
		sometimes := func() bool { return r.IntN(5) == 0 }
		writer, reader := randomStruct(seed, 3, sometimes), randomStruct(seed, 3, sometimes)
		s := jsonshape.Of(reader)
		for range 5 {
			payload := randomPayload(t, r, writer)
			doc := parse(t, payload)
			indented, _ := json.MarshalIndent(doc, "", " ") // Its members are in another order, too.
			for _, writerKnown := range []bool{false, true} {
				want := lacks(reader, doc, writerKnown)
				outcomes[want]++
				for _, form := range [][]byte{payload, indented} {
					if _, got := s.Missing(form, writerKnown); got != want {
						t.Fatalf("seed %d: Missing(%s, %v) = %v for %v", seed, form, writerKnown, got, reader)
					}
				}
			}
		}
	}
	if outcomes[true] < 500 || outcomes[false] < 500 {
		t.Errorf("the outcomes are %v, want many of each", outcomes)
	}
}

// A newer type has all of an older one's fields. The older reader must accept
// whatever the newer one stores, and the newer must accept only what it would
// have stored itself.
func TestAddingFieldsNeedsOneReloadAndGivesNoWrongAnswer(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 2))
		older := randomStruct(seed, 3, func() bool { return r.IntN(5) == 0 })
		newer := randomStruct(seed, 3, func() bool { return false })
		oldShape, newShape := jsonshape.Of(older), jsonshape.Of(newer)
		if (older == newer) != (oldShape.Hash() == newShape.Hash()) {
			t.Fatalf("seed %d: the hashes of %v and %v are %#x and %#x", seed, older, newer, oldShape.Hash(), newShape.Hash())
		}
		for range 5 {
			row := randomPayload(t, r, newer)
			stored := newShape.AppendOmitted(bytes.Clone(row))
			if path, missing := oldShape.Missing(stored, true); missing {
				t.Fatalf("seed %d: the older reader misses %s in %q", seed, path, stored)
			}
			stored = oldShape.AppendOmitted(convert(t, stored, older))
			if _, missing := newShape.Missing(stored, true); !missing && !bytes.Equal(convert(t, stored, newer), convert(t, row, newer)) {
				t.Fatalf("seed %d: the newer reader takes %q for %s", seed, stored, row)
			}
		}
	}
}

// convert returns what a process of type typ would store for the row in payload.
func convert(t *testing.T, payload []byte, typ reflect.Type) []byte {
	t.Helper()
	v := reflect.New(typ).Interface()
	if err := json.Unmarshal(payload, v); err != nil {
		t.Fatal(err)
	}
	return encode(t, v)
}
