package jsonshape

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

// randomStruct returns a struct of integers whose names often clash. It adds
// the structs that it embeds to made, and embeds some of those again.
func randomStruct(r *rand.Rand, depth int, made *[]reflect.Type) reflect.Type {
	tags := []string{"", "", "", "A", "B", "a", "-", "-,", ",omitempty", "bad'name", "'A'", "€", "é"}
	var fields []reflect.StructField
	for _, name := range []string{"A", "B", "C", "D"}[r.IntN(3):] {
		f := reflect.StructField{Name: name, Type: reflect.TypeFor[int]()}
		f.Tag = reflect.StructTag(fmt.Sprintf("json:%q", tags[r.IntN(len(tags))]))
		if depth > 0 && r.IntN(2) == 0 {
			*made = append(*made, randomStruct(r, depth-1, made))
			f.Type, f.Anonymous = (*made)[r.IntN(len(*made))], true
		}
		fields = append(fields, f)
	}
	return reflect.StructOf(fields)
}

// number gives each integer in v a value of its own.
func number(v reflect.Value, last *int64) {
	for _, part := range v.Fields() {
		if part.Kind() == reflect.Struct {
			number(part, last)
			continue
		}
		*last++
		part.SetInt(*last)
	}
}

func encode(t *testing.T, v reflect.Value) string {
	t.Helper()
	b, err := json.Marshal(v.Interface())
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func TestFieldsAreThoseThatJSONWrites(t *testing.T) {
	for seed := range uint64(1000) {
		v := reflect.New(randomStruct(rand.New(rand.NewPCG(seed, 0)), 2, new([]reflect.Type))).Elem()
		number(v, new(int64))
		var members []string
		for _, f := range fieldsOf(v.Type()) {
			members = append(members, fmt.Sprintf("%q:%s", f.name, encode(t, v.FieldByIndex(f.index))))
		}
		if got, want := "{"+strings.Join(members, ",")+"}", encode(t, v); got != want {
			t.Fatalf("seed %d: the fields of %v give %s, want %s", seed, v.Type(), got, want)
		}
	}
}

func TestEmbeddedPointersAndUnexportedFields(t *testing.T) {
	type inner struct{ Deep int }
	type Loop struct {
		*Loop
		*inner
		N int `json:"n,omitzero,string"`
		_ int
	}
	var got []string
	for _, f := range fieldsOf(reflect.TypeFor[Loop]()) {
		got = append(got, fmt.Sprint(f.name, f.index, f.behindPointer, f.omitEmpty, f.omitZero, f.quoted))
	}
	if want := []string{"Deep[1 0] true false false false", "n[2] false false true true"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the fields are %q, want %q", got, want)
	}
}
