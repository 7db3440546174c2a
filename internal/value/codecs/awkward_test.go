package codecs

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	goccy "github.com/goccy/go-json"
)

// Types with methods. Each method marks what it is given, so that a test sees which one ran.
type (
	byJSON    struct{ Got string }
	byText    string
	byBoth    string
	textID    [4]byte
	textByte  byte
	jsonInt   int
	keepsJSON struct{ Got []byte }
	keepsText struct{ Got []byte }
	// byContext has an UnmarshalJSON that only goccy would call, and that panics.
	byContext struct {
		goccy.UnmarshalerContext `json:"-"`
		Got                      string
	}
)

func (v *byJSON) UnmarshalJSON(b []byte) error    { v.Got += "json " + string(b); return nil }
func (v *byText) UnmarshalText(b []byte) error    { *v += byText("text " + string(b)); return nil }
func (v *byBoth) UnmarshalJSON(b []byte) error    { *v += byBoth("json " + string(b)); return nil }
func (v *byBoth) UnmarshalText(b []byte) error    { *v += byBoth("text " + string(b)); return nil }
func (v textID) MarshalText() ([]byte, error)     { return fmt.Appendf(nil, "%x", v[:]), nil }
func (v *textID) UnmarshalText(b []byte) error    { copy(v[:], b); return nil }
func (v textByte) MarshalText() ([]byte, error)   { return fmt.Append(nil, byte(v)), nil }
func (v *textByte) UnmarshalText(b []byte) error  { *v += textByte(len(b)); return nil }
func (v *jsonInt) UnmarshalJSON(b []byte) error   { *v += jsonInt(len(b)); return nil }
func (v *keepsJSON) UnmarshalJSON(b []byte) error { v.Got = b; return nil }
func (v keepsText) MarshalText() ([]byte, error)  { return v.Got, nil }
func (v *keepsText) UnmarshalText(b []byte) error { v.Got = b; return nil }

type (
	Base struct {
		ID   int
		Name string `json:"name"`
	}
	Rival struct {
		ID    string
		Name  string `json:"name"`
		Extra *Base
	}
	Left     struct{ Base }
	Right    struct{ Base }
	hidden   struct{ Secret, ID int }
	Behind   struct{ *hidden }
	Count    int
	embedded struct {
		*Base
		Rival
		hidden
		Count
	}
	stamped struct {
		time.Time
		N int
	}
	folded struct {
		Name, K, S, Σ, Straße string
		Dash                  int `json:"-,omitempty"` //nolint:staticcheck // Its name is a dash.
		Skipped               int `json:"-"`
		Odd                   int `json:"@a.b:é"`
		Long                  int `json:"a_name_that_is_longer_than_two_words_of_the_machine_and_then_some_more"`
	}
	quoted struct {
		I int64   `json:",string"`
		U *uint8  `json:",string"`
		F float64 `json:",string"`
		B bool    `json:",string"`
		S string  `json:",string"`
	}
	omitted struct {
		T time.Time      `json:",omitzero"`
		B Base           `json:",omitzero"`
		P *int           `json:",omitempty"`
		L []int          `json:",omitempty"`
		M map[string]int `json:",omitzero"`
	}
	node[T any] struct {
		Value T
		Next  *node[T]
		Kids  []node[T]
		Named map[string]*node[T]
	}
	Chain struct {
		*Chain
		N int
	}
	nest        []nest
	word        string
	blob        []byte
	basePointer *Base
	textPointer *byText
	row         struct {
		ID      int64
		Status  word
		Placed  time.Time
		Shipped *time.Time
		Note    sql.NullString
		Key     textID
		Price   *big.Int
		From    netip.Addr
		Raw     json.RawMessage
		Extra   map[string]any
		Lines   []Base
		Photo   []byte
		Ratio   float64
		Base
	}
)

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	keyTypes = typesOf("", word(""), 0, int8(0), uint64(0), byText(""), textID{}, textByte(0), netip.Addr{})
	// clashing has each of Base's fields twice. go vet would refuse it as a literal.
	clashing = reflect.StructOf([]reflect.StructField{
		{Name: "Left", Type: reflect.TypeFor[Left](), Anonymous: true},
		{Name: "Right", Type: reflect.TypeFor[Right](), Anonymous: true},
	})
	// usualTypes must get the fast decoder.
	usualTypes = append(typesOf(
		false, int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uintptr(0), 0.0,
		[]byte{}, blob{}, [3]byte{}, [0]int{}, [2][]string{}, []any{}, map[string]any{}, map[string]string{}, new(any), new(*int),
		json.RawMessage{}, time.Time{}, time.Duration(0), big.Int{}, net.IP{}, sql.Null[int]{},
		byJSON{}, byBoth(""), jsonInt(0), keepsJSON{}, []textByte{}, map[byText]byJSON{}, map[int8]*Base{}, struct{}{},
		embedded{}, stamped{}, folded{}, omitted{}, node[int]{}, node[any]{}, Chain{}, nest{}, row{}, &row{}, []row{},
	), append(keyTypes, reflect.TypeFor[any](), clashing)...)
	// oddTypes may get either.
	oddTypes = typesOf(
		struct{ Name, NAME string }{},
		struct {
			Rival
			Id int //nolint:revive // It differs from Rival's ID only in case.
		}{},
		float32(0), json.Number(""), quoted{}, keepsText{}, byContext{}, basePointer(nil), textPointer(nil), Behind{}, struct{ *Behind }{},
		struct{ time.Time }{}, struct{ byJSON }{}, struct{ *byJSON }{}, struct{ byText }{},
		map[byBoth]int{}, map[time.Time]int{}, map[jsonInt]int{}, map[json.Number]int{}, map[float64]int{}, map[bool]int{}, map[any]int{}, map[*int]int{},
		struct {
			*hidden `json:"h"`
		}{},
		struct {
			hidden `json:"h"`
		}{},
		struct {
			C chan int
			F func()
			X complex64
			S fmt.Stringer
		}{},
	)
	awkwardTypes = slices.Concat(usualTypes, oddTypes)

	fieldNames = []string{"A", "B", "ID", "Id", "Name", "NAME", "K", "Σ"}
	fieldTags  = []string{
		"", "", "", "", "", "", "a", "A", "id", "name", "-", "-,", "-,omitempty", ",omitempty", ",omitzero", "b,omitempty", ",string", "k", "\u212a", "ſ", "σ", "a b", "$%", "٣",
		"'a'", `a\b`, "€", ",inline", ",embed", ",unknown", ",case:strict", ",format:hex", "a, string",
	}
	texts = []string{
		"", "a", "1", "-1", "null", "true", `"`, `"a"`, `\`, "<é>&\u2028", "\x00\n\x7f", "\xff", "a\xc3", "\xed\xa0\x80", "😀", "\ufffd",
		strings.Repeat("long ", 30), strings.Repeat("x", 63) + "\n" + strings.Repeat("é", 40) + "\xff",
	}
	// wellFormed has a value of each type that random bytes would not do for.
	wellFormed = []any{
		time.Unix(1_700_000_000, 5).In(time.FixedZone("", 19_800)), *big.NewInt(math.MinInt64),
		json.Number("1.50e3"), json.RawMessage(`{"a": [1]}`), netip.IPv6Loopback(), net.IPv4(10, 0, 0, 1),
	}
	// literals replace parts of a valid document.
	literals = []string{
		`null`, `true`, `0`, `-0`, `1.0`, `1e2`, `1E+400`, `1e-400`, `01`, `-`, `1.`, `+1`, `128`, `256`, `-129`, `7.038531e-26`, `3.4028236e38`,
		`1.00000005960464477539062500001`, `9007199254740993`, `9223372036854775807`, `9223372036854775808`, `-9223372036854775808`,
		`-9223372036854775809`, `18446744073709551615`, `18446744073709551616`, `99999999999999999999`, `2.2250738585072011e-308`,
		`""`, `"1"`, `"01"`, `"+1"`, `" 1"`, `"1 "`, `"-0"`, `"1e2"`, `"0x10"`, `"NaN"`, `"null"`, `"true"`, `"\"a\""`, `"\u0031"`, `"QQ=="`, `"QQ"`, `"Q\nQ=="`,
		`"\ud800"`, `"\ud83d\ude00"`, `"\ud800\u0041"`, `"\x"`, `"\/"`, "\"\xff\"", "\"\n\"", "\"\x00\"", `"2020-01-02T03:04:05.5+05:30"`, `"1.2.3.4"`,
		`"id"`, `"ID"`, `"Id"`, `"nAmE"`, `"name"`, `"\u006eame"`, `"\u212a"`, "\"\u212a\"", `"ſ"`, `"ς"`, `"STRASSE"`, `"STRAẞE"`, `"a"`, `"Secret"`, `"h"`, `"Next"`, `"Kids"`,
		`[]`, `{}`, `[null]`, `[1,2,3,4]`, `[1,]`, `[[],[[]]]`, `{"a":1,}`, `{"ID":1,"id":2,"ID":null}`, `{"1":{"ID":1},"1":{"name":"a"}}`, ` [ 1 , "a" ] `,
		`{"Kids":[{"Value":1},{"Value":2}],"Kids":[{}],"Kids":[{},{}]}`, `{"Value":{"a":1},"Value":{"b":2}}`, `{"id":"a"}`, `{"Photo":"QQ==","photo":null}`, `{"Secret":1,"h":{"ID":2}}`, "1\x00", `1 1`, ``,
	}
)

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// randomType composes the awkward types.
func randomType(r *rand.Rand, depth int) reflect.Type {
	if depth == 0 {
		if r.IntN(8) == 0 {
			return pick(r, oddTypes)
		}
		return pick(r, usualTypes)
	}
	switch inner := randomType(r, r.IntN(depth)); r.IntN(8) {
	case 0:
		return reflect.PointerTo(inner)
	case 1:
		return reflect.SliceOf(inner)
	case 2:
		return reflect.ArrayOf(r.IntN(3), inner)
	case 3:
		return reflect.MapOf(pick(r, keyTypes), inner)
	}
	var fields []reflect.StructField
	for _, i := range r.Perm(len(fieldNames))[:1+r.IntN(4)] {
		f := reflect.StructField{Name: fieldNames[i], Type: randomType(r, r.IntN(depth)), Tag: reflect.StructTag(fmt.Sprintf("json:%q", pick(r, fieldTags)))}
		if r.IntN(5) == 0 {
			f.Type, f.Anonymous = pick(r, typesOf(Base{}, &Base{}, Rival{}, &Left{}, Right{}, Count(0))), true
		}
		fields = append(fields, f)
	}
	return reflect.StructOf(fields)
}

// fill gives v a random value, which encoding/json can usually encode.
func fill(r *rand.Rand, v reflect.Value, depth int) {
	if !v.CanSet() || depth == 0 || r.IntN(10) == 0 {
		return
	}
	if i := slices.IndexFunc(wellFormed, func(w any) bool { return reflect.TypeOf(w) == v.Type() }); i >= 0 {
		v.Set(reflect.ValueOf(wellFormed[i]))
		return
	}
	made := func(t reflect.Type) reflect.Value {
		part := reflect.New(t).Elem()
		fill(r, part, depth-1)
		return part
	}
	switch t := v.Type(); {
	case v.CanInt():
		v.SetInt(pick(r, []int64{math.MinInt64, math.MaxInt64, int64(r.Uint64()) >> r.IntN(64)}))
	case v.CanUint():
		v.SetUint(pick(r, []uint64{math.MaxUint64, r.Uint64() >> r.IntN(64)}))
	case v.CanFloat() && t.Bits() == 32:
		v.SetFloat(float64(math.Float32frombits(r.Uint32())))
	case v.CanFloat():
		v.SetFloat(pick(r, []float64{math.Float64frombits(r.Uint64()), r.NormFloat64(), float64(r.IntN(1e6)) / 100, math.Copysign(0, -1)}))
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.String:
		v.SetString(pick(r, texts) + pick(r, texts))
	case t.Kind() == reflect.Pointer:
		v.Set(made(t.Elem()).Addr())
	case t == reflect.TypeFor[any]():
		v.Set(made(pick(r, usualTypes)))
	case t.Kind() == reflect.Map && t.Key().Kind() != reflect.Interface:
		v.Set(reflect.MakeMap(t))
		for range r.IntN(3) {
			v.SetMapIndex(made(t.Key()), made(t.Elem()))
		}
	case t.Kind() == reflect.Slice:
		n := r.IntN(4)
		if r.IntN(30) == 0 { // The fast decoder has another way with long slices.
			n, depth = 60+r.IntN(20), min(depth, 2)
		}
		v.Set(reflect.MakeSlice(t, n, n))
		fallthrough
	case t.Kind() == reflect.Array:
		for i := range v.Len() {
			fill(r, v.Index(i), depth-1)
		}
	case t.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(r, field, depth-1)
		}
	}
}
