package valuediff_test

import (
	"bytes"
	"database/sql"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tiercache/tiercache/internal/value/valuediff"
)

// result is the first difference that Find returned.
type result struct {
	valuediff.Difference
	found bool
}

func between[V any](loaded, decoded V) result {
	if all := valuediff.Find(&loaded, &decoded); len(all) > 0 {
		return result{all[0], true}
	}
	return result{}
}

func viaJSON[V any](t *testing.T, loaded V) result {
	t.Helper()
	var decoded V
	b, err := json.Marshal(&loaded)
	if err = errors.Join(err, json.Unmarshal(b, &decoded)); err != nil {
		t.Fatal(err)
	}
	return between(loaded, decoded)
}

func viaGob[V any](t *testing.T, loaded V) result {
	t.Helper()
	var decoded V
	var b bytes.Buffer
	if err := errors.Join(gob.NewEncoder(&b).Encode(&loaded), gob.NewDecoder(&b).Decode(&decoded)); err != nil {
		t.Fatal(err)
	}
	return between(loaded, decoded)
}

type (
	box[T any]    struct{ V T }
	hidden[T any] struct{ v T }
	day           time.Time
	reading       struct {
		time.Time
		Celsius int
	}
	skips[T any] struct {
		ID int
		V  T `json:"-"`
	}
	Left  struct{ ID, L int }
	Right struct{ ID, R int }
	left  struct{ L string }
)

// account leaves its password out on purpose, and is equal to any account with its ID.
type account struct {
	ID       int
	Password string
}

func (a account) MarshalJSON() ([]byte, error) { return fmt.Appendf(nil, `{"ID":%d}`, a.ID), nil }
func (a account) Equal(b account) bool         { return a.ID == b.ID }

type redacted string

func (redacted) MarshalText() ([]byte, error) { return []byte("***"), nil }

// Decimal has several forms of one number, and always comes back in the same one.
type Decimal struct{ Digits, Exp int }

func (d Decimal) MarshalText() ([]byte, error) {
	return fmt.Append(nil, float64(d.Digits)/math.Pow10(-d.Exp)), nil
}

func (d *Decimal) UnmarshalText(text []byte) error {
	whole, fraction, _ := strings.Cut(string(text), ".")
	d.Exp = -len(fraction)
	_, err := fmt.Sscan(whole+fraction, &d.Digits)
	return err
}

// opaqueDecimal is like Decimal, and has no exported field.
type opaqueDecimal struct{ d Decimal }

func (o opaqueDecimal) MarshalText() ([]byte, error)     { return o.d.MarshalText() }
func (o *opaqueDecimal) UnmarshalText(text []byte) error { return o.d.UnmarshalText(text) }

// maybe is null unless it is present.
type maybe struct {
	N       int
	Present bool
}

func (m maybe) MarshalJSON() ([]byte, error) {
	if !m.Present {
		return []byte("null"), nil
	}
	return json.Marshal(m.N)
}

type caseless struct{ s string }

func (c *caseless) Equal(other *caseless) bool { return strings.EqualFold(c.s, other.s) }

type panics struct{ n int }

func (panics) Equal(panics) bool            { panic("on purpose") }
func (panics) MarshalJSON() ([]byte, error) { panic("on purpose") }

const secret = "s3cret"

func TestChangesAreFoundAndExplained(t *testing.T) {
	now, counter := time.Now(), new(atomic.Int64)
	counter.Store(1)
	type both struct {
		Left
		Right
	}
	type shadows struct {
		Left
		ID int
	}
	type embedsDay struct {
		day
		N int
	}
	type price struct {
		Decimal
		Currency string
	}
	for name, test := range map[string]struct {
		got   result
		path  string
		cause valuediff.Cause
	}{
		"a promoted method":         {viaJSON(t, box[reading]{reading{now, 21}}), "V.Celsius", valuediff.PromotedMethod},
		"one with a zero time":      {viaJSON(t, reading{Celsius: 21}), "Celsius", valuediff.PromotedMethod},
		"one with a zero number":    {viaJSON(t, price{Currency: secret}), "Currency", valuediff.PromotedMethod},
		"a defined time":            {viaJSON(t, box[[]box[day]]{[]box[day]{{}, {day(now)}}}), "V[].V", valuediff.LostMethods},
		"an embedded defined time":  {viaJSON(t, embedsDay{day: day(now)}), "day", valuediff.LostMethods},
		"unexported state":          {viaJSON(t, box[hidden[string]]{hidden[string]{secret}}), "V", valuediff.UnexportedState},
		"an atomic":                 {viaJSON(t, box[*atomic.Int64]{counter}), "V", valuediff.UnexportedState},
		"a URL's user":              {viaJSON(t, url.URL{User: url.User(secret)}), "User", valuediff.UnexportedState},
		"a long integer":            {viaJSON(t, map[string]any{secret: int64(1<<60 + 1)}), "[]", valuediff.LostDigits},
		"a long unsigned integer":   {viaJSON[any](t, uint64(math.MaxUint64)), "", valuediff.LostDigits},
		"a short integer":           {viaJSON(t, []any{1.5, 7}), "[]", valuediff.NumberType},
		"a struct in an interface":  {viaJSON(t, box[any]{Left{}}), "V", valuediff.DynamicType},
		"bytes in an interface":     {viaJSON[any](t, []byte(secret)), "", valuediff.DynamicType},
		"a time in an interface":    {viaJSON[any](t, []any{now}), "[]", valuediff.DynamicType},
		"a typed nil":               {viaJSON[any](t, []string(nil)), "", valuediff.DynamicType},
		"Latin-1":                   {viaJSON(t, new(new(secret+"\xe9"))), "", valuediff.InvalidUTF8},
		"Latin-1 in a key":          {viaJSON(t, map[string]int{secret + "\xe9": 1, secret + "\xe8": 1}), "", valuediff.InvalidUTF8},
		"Latin-1 in a nullable":     {viaJSON(t, pgtype.Text{String: "\xe9", Valid: true}), "String", valuediff.InvalidUTF8},
		"Latin-1, embedded":         {viaJSON(t, struct{ left }{left{"\xe9"}}), "left.L", valuediff.InvalidUTF8},
		"a skipped field":           {viaJSON(t, skips[Left]{V: Left{ID: 1}}), "V", valuediff.SkippedField},
		"a skipped error":           {viaJSON(t, skips[error]{V: errors.New(secret)}), "V", valuediff.SkippedField},
		"a skipped function":        {viaJSON(t, skips[func()]{V: func() {}}), "V", valuediff.SkippedField},
		"a skipped field, embedded": {viaJSON(t, struct{ skips[int] }{skips[int]{V: 1}}), "skips.V", valuediff.SkippedField},
		"two fields with one name":  {viaJSON(t, both{Right: Right{ID: 1}}), "Right.ID", valuediff.NameConflict},
		"a shadowed field":          {viaJSON(t, shadows{Left: Left{ID: 1}}), "Left.ID", valuediff.NameConflict},
		"a pointer to nil":          {viaJSON(t, box[**int]{new(*int)}), "V", valuediff.NilPointer},
		"a pointer to zero, by gob": {viaGob(t, box[*int]{new(0)}), "V", valuediff.NilPointer},
		"a method that omits":       {viaJSON(t, account{1, secret}), "Password", valuediff.OwnMethod},
		"a method that redacts":     {viaJSON(t, redacted(secret)), "", valuediff.OwnMethod},
		"a rounded big.Float":       {viaJSON(t, new(big.Float).SetPrec(200).SetRat(big.NewRat(1, 3))), "", valuediff.OwnMethod},
		"a method that panics":      {between(panics{1}, panics{2}), "", valuediff.OwnMethod},
		"an Equal that says no":     {between(caseless{"a"}, caseless{"b"}), "", valuediff.UnexportedState},
		"a rounded time":            {between(now, now.Add(1)), "", valuediff.OwnMethod},
		"other keys":                {between(map[int]int{1: 1}, map[int]int{2: 1}), "", valuediff.MapKeys},
		"other times as keys":       {between(map[time.Time]int{now: 1}, map[time.Time]int{{}: 1}), "", valuediff.MapKeys},
		"a shorter slice":           {between([]int{1, 2}, []int{1}), "", valuediff.Changed},
		"other bytes":               {between([2]byte{1}, [2]byte{2}), "", valuediff.Changed},
		"NULL for a value":          {between(sql.NullBool{Valid: true}, sql.NullBool{}), "Valid", valuediff.Changed},
	} {
		if got := test.got; !got.found || got.Path != test.path || got.Cause != test.cause {
			t.Errorf("%s: found is %v, with cause %d at %q; want cause %d at %q", name, got.found, got.Cause, got.Path, test.cause, test.path)
		}
		if text := test.got.String(); strings.Contains(text, secret) {
			t.Errorf("%s: the value is in %q", name, text)
		}
	}
}

func TestHarmlessChangesAreNotReported(t *testing.T) {
	now := time.Now()
	type omits struct {
		S []int          `json:",omitempty"`
		M map[string]int `json:",omitempty"`
		F float64        `json:",omitempty"`
	}
	type memoizes struct {
		sync.Mutex
		hidden[int]
		Once sync.Once
		N    int
		memo string
	}
	used := &memoizes{hidden: hidden[int]{1}, memo: "x"}
	used.Once.Do(used.Lock)
	link, _ := url.Parse("https://example.com/a%2Fb?q=1#top")
	for name, got := range map[string]result{
		"empty and -0":            viaJSON(t, omits{[]int{}, map[string]int{}, math.Copysign(0, -1)}),
		"NaN":                     viaGob(t, box[[]complex128]{[]complex128{complex(math.NaN(), 0)}}),
		"NaN as a key":            between(map[float64]int{math.NaN(): 1}, map[float64]int{math.NaN(): 1}),
		"a monotonic reading":     viaJSON(t, struct{ time.Time }{now}),
		"another zone":            between(day(now.In(time.FixedZone("", 3600))), day(now.UTC())),
		"an unexported time":      between(hidden[time.Time]{now}, hidden[time.Time]{now.UTC().Round(0)}),
		"times as keys":           viaJSON(t, map[time.Time]int{now: 1, now.Add(1): 2}),
		"sql.NullTime":            viaJSON(t, sql.NullTime{Time: now, Valid: true}),
		"leftovers in sql.Null":   viaJSON(t, sql.Null[any]{V: 1}),
		"leftovers in pgtype":     viaJSON(t, pgtype.Text{String: "x"}),
		"leftovers in a wrapper":  viaJSON(t, maybe{N: 1}),
		"pgtype.Numeric":          viaJSON(t, pgtype.Numeric{Int: big.NewInt(15), Exp: 3, Valid: true}),
		"a zero pgtype.Numeric":   viaJSON(t, pgtype.Numeric{Valid: true}),
		"pgtype.Timestamptz":      viaJSON(t, pgtype.Timestamptz{Time: now, Valid: true}),
		"decimals":                viaJSON(t, []Decimal{{150, -2}, {100, -2}, {0, -2}}),
		"opaque decimals":         viaJSON(t, opaqueDecimal{Decimal{150, -2}}),
		"big.Int":                 viaJSON(t, []*big.Int{big.NewInt(0), new(big.Int).Lsh(big.NewInt(1), 100)}),
		"big.Float":               viaJSON(t, big.NewFloat(0.1)),
		"big.Rat":                 viaJSON(t, []*big.Rat{new(big.Rat), big.NewRat(2, 6)}),
		"netip.Addr":              viaJSON(t, map[netip.Addr]netip.Addr{netip.MustParseAddr("fe80::1%eth0"): {}}),
		"net.IP":                  viaJSON(t, net.IP{192, 0, 2, 1}),
		"url.URL":                 viaJSON(t, link),
		"json.RawMessage":         viaJSON(t, []json.RawMessage{[]byte("null"), []byte(`{ "a": "<b>" }`)}),
		"what JSON puts in any":   viaJSON[any](t, map[string]any{"a": []any{1.5, "x", true, nil}}),
		"locks and memos":         viaJSON(t, used),
		"an empty skipped field":  viaJSON(t, skips[[]int]{V: []int{}}),
		"an empty hidden sibling": viaJSON(t, reading{Time: now}),
		"an Equal that says yes":  between(caseless{"a"}, caseless{"A"}),
		"a method that panics":    between(panics{1}, panics{1}),
		"equal errors":            between(errors.New("x"), errors.New("x")),
	} {
		if got.found {
			t.Errorf("%s: %v", name, got.Difference)
		}
	}
}

func TestDifferenceReadsAsSentences(t *testing.T) {
	const want = "The value at V.Celsius, of type int, is not the same after the codec has encoded and decoded it. " +
		"Its struct embeds a type with a MarshalJSON or MarshalText method, which encodes the embedded field alone. Give the embedded field a name."
	if got := viaJSON(t, box[reading]{reading{Celsius: 21}}).String(); got != want {
		t.Errorf("the text is %q, want %q", got, want)
	}
}

func TestCyclesAndHugeValuesDoNotHideALaterField(t *testing.T) {
	type graph struct {
		Left, Right *graph
		Any         []any
		Many        [][]int
		Last        *int
	}
	build := func(last int) *graph {
		g := &graph{Any: make([]any, 2), Many: make([][]int, 1<<16), Last: &last}
		g.Left, g.Right, g.Any[0], g.Any[1] = g, g, g.Any, g.Any
		row := make([]int, 1<<20)
		for i := range g.Many {
			g.Many[i] = row
		}
		return g
	}
	if got := between(build(1), build(2)); got.Path != "Last" {
		t.Errorf("the difference is at %q, want Last", got.Path)
	}
	if got := between(build(1), build(1)); got.found {
		t.Error(got.Difference)
	}
}

func TestRawJSONThatComesBackAsNullIsFound(t *testing.T) {
	if got := viaJSON(t, struct{ Settings json.RawMessage }{}); got.Path != "Settings" || got.Cause != valuediff.BecameNull {
		t.Errorf("Find = %+v, want that Settings became null", got)
	}
}

func TestOneDifferenceHidesNoOther(t *testing.T) {
	type line struct {
		Secret string `json:"-"`
		Extra  any
	}
	type order struct {
		Password string `json:"-"`
		Lines    []line
		ByName   map[string]line
	}
	loaded := order{"hunter2", []line{{"a", nil}, {"b", int64(1<<60 + 1)}}, map[string]line{"x": {"c", nil}, "y": {"d", 1}}}
	var decoded order
	b, err := json.Marshal(loaded)
	if err = errors.Join(err, json.Unmarshal(b, &decoded)); err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, d := range valuediff.Find(&loaded, &decoded) {
		paths = append(paths, d.Path)
	}
	if got, want := fmt.Sprint(paths), "[Password Lines[].Secret Lines[].Extra ByName[].Secret ByName[].Extra]"; got != want {
		t.Errorf("the differences are at %s, want %s", got, want)
	}
}

func BenchmarkFind(b *testing.B) {
	type item struct {
		SKU, Name       string
		Quantity, Price int
		Added           time.Time
	}
	for _, n := range []int{5, 1 << 18} {
		b.Run(fmt.Sprint(n, "items"), func(b *testing.B) {
			loaded, decoded := make([]item, n), make([]item, n)
			b.ReportAllocs()
			for b.Loop() {
				valuediff.Find(&loaded, &decoded)
			}
		})
	}
}
