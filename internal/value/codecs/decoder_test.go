package codecs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	goccy "github.com/goccy/go-json"
)

// disagreement says how the fast decoder and encoding/json differ on data, or returns "".
// What the fast one refuses goes to encoding/json, so that is wrong only if it is ours.
func disagreement(typ reflect.Type, data []byte, isOurs bool) string {
	got, want := reflect.New(typ).Interface(), reflect.New(typ).Interface()
	input := bytes.Clone(data)
	err := goccy.Unmarshal(input, got)
	if !bytes.Equal(input, data) {
		return "the input was changed"
	}
	// The value must not refer to the decoder's buffer, which the next call overwrites.
	_ = goccy.Unmarshal(bytes.Repeat([]byte{' '}, len(data)), new(any))
	if err != nil && !isOurs {
		return ""
	}
	wantErr := json.Unmarshal(data, want)
	if (err == nil) != (wantErr == nil) {
		return fmt.Sprintf("the error is %v, want %v", err, wantErr)
	}
	if err != nil {
		return ""
	}
	if !isOurs {
		dropKeptBytes(reflect.ValueOf(got), reflect.ValueOf(want))
	}
	// The encodings tell 0 from -0, which DeepEqual does not.
	gotText, _ := json.Marshal(got)
	wantText, _ := json.Marshal(want)
	if !reflect.DeepEqual(got, want) || !bytes.Equal(gotText, wantText) {
		return fmt.Sprintf("the value is %.300s, want %.300s", gotText, wantText)
	}
	return ""
}

// dropKeptBytes undoes the one known difference. If an object sets a []byte twice, the
// second time to null, goccy keeps the first. encoding/json never writes a field twice.
func dropKeptBytes(got, want reflect.Value) {
	if !got.IsValid() || !want.IsValid() {
		return
	}
	switch got.Kind() {
	case reflect.Pointer:
		dropKeptBytes(got.Elem(), want.Elem())
	case reflect.Struct:
		for i := range got.NumField() {
			dropKeptBytes(got.Field(i), want.Field(i))
		}
	case reflect.Slice, reflect.Array:
		if got.Kind() == reflect.Slice && got.Type().Elem().Kind() == reflect.Uint8 && want.IsNil() && got.CanSet() {
			got.SetZero()
		}
		for i := range min(got.Len(), want.Len()) {
			dropKeptBytes(got.Index(i), want.Index(i))
		}
	case reflect.Map:
		for key, value := range got.Seq2() {
			settable := reflect.New(value.Type()).Elem()
			settable.Set(value)
			dropKeptBytes(settable, want.MapIndex(key))
			got.SetMapIndex(key, settable)
		}
	default:
	}
}

func checkAgreement(t *testing.T, typ reflect.Type, data []byte, isOurs bool) {
	t.Helper()
	if problem := disagreement(typ, data, isOurs); problem != "" {
		t.Fatalf("%.300q into %v: %s", data, typ, problem)
	}
}

var token = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[^\[\]{}:,"]+`)

// checkRandomValue encodes a value of typ, and decodes it as it is, and with parts replaced.
func checkRandomValue(t *testing.T, r *rand.Rand, typ reflect.Type) {
	t.Helper()
	value := reflect.New(typ)
	fill(r, value.Elem(), 5)
	data, err := json.Marshal(value.Interface())
	if err != nil {
		return
	}
	checkAgreement(t, typ, data, true)
	tokens := token.FindAllIndex(data, 100)
	for range min(len(tokens), 8) {
		at := pick(r, tokens)
		checkAgreement(t, typ, slices.Concat(data[:at[0]], []byte(pick(r, literals)), data[at[1]:]), false)
	}
}

func TestDecodersAgreeOnAwkwardTypes(t *testing.T) {
	t.Parallel()
	for i, typ := range awkwardTypes {
		for _, typ := range []reflect.Type{typ, reflect.SliceOf(typ)} {
			if !suitsFastDecoder(typ) {
				continue
			}
			t.Run(typ.String(), func(t *testing.T) {
				r := rand.New(rand.NewPCG(uint64(i), 0))
				for range 10 {
					checkRandomValue(t, r, typ)
				}
				for _, literal := range literals {
					for _, form := range []string{`%s`, `[%s]`, `{%s:1}`, `{%s:"a"}`} {
						checkAgreement(t, typ, fmt.Appendf(nil, form, literal), false)
					}
				}
			})
		}
	}
}

func TestDecodersAgreeOnDeepNesting(t *testing.T) {
	t.Parallel()
	for _, depth := range []int{9_999, 10_000, 10_001} {
		arrays := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		objects := strings.Repeat(`{"Next":`, depth) + "null" + strings.Repeat("}", depth)
		for _, typ := range typesOf(new(any), nest{}, node[int]{}, Base{}, json.RawMessage{}) {
			checkAgreement(t, typ, []byte(arrays), false)
			checkAgreement(t, typ, []byte(objects), false)
		}
	}
}

func FuzzDecodersAgreeOnBytes(f *testing.F) {
	types := slices.DeleteFunc(slices.Clone(awkwardTypes), func(typ reflect.Type) bool { return !suitsFastDecoder(typ) })
	r := rand.New(rand.NewPCG(1, 0))
	for i, typ := range types {
		value := reflect.New(typ)
		fill(r, value.Elem(), 3)
		data, _ := json.Marshal(value.Interface())
		f.Add(uint8(i), data)
		f.Add(uint8(i), []byte(pick(r, literals)))
	}
	f.Fuzz(func(t *testing.T, i uint8, data []byte) { checkAgreement(t, types[int(i)%len(types)], data, false) })
}

// The types are few enough to fit in memory, since reflect never frees one.
func FuzzDecodersAgreeOnValues(f *testing.F) {
	for seed := range 500 {
		f.Add(uint16(seed), uint64(seed))
	}
	f.Fuzz(func(t *testing.T, typeSeed uint16, valueSeed uint64) {
		if typ := randomType(rand.New(rand.NewPCG(uint64(typeSeed), 0)), 3); suitsFastDecoder(typ) {
			checkRandomValue(t, rand.New(rand.NewPCG(valueSeed, 1)), typ)
		}
	})
}

func TestUsualTypesGetTheFastDecoder(t *testing.T) {
	t.Parallel()
	for _, typ := range usualTypes {
		if !suitsFastDecoder(typ) {
			t.Errorf("%v is left to encoding/json", typ)
		}
	}
}
