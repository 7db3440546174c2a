package value_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/value"
)

func between[V any](a, b V) []value.Difference { return planFor[V]().Compare(&a, &b) }

func viaJSON[V any](t *testing.T, loaded V) []value.Difference {
	t.Helper()
	var decoded V
	b, err := json.Marshal(&loaded)
	if err = errors.Join(err, json.Unmarshal(b, &decoded)); err != nil {
		t.Fatal(err)
	}
	return between(loaded, decoded)
}

func paths(found []value.Difference) string {
	var all []string
	for _, d := range found {
		all = append(all, d.Path)
	}
	return fmt.Sprintf("%q", all)
}

type skips[T any] struct {
	ID int
	V  T `json:"-"`
}

type redacted string

func (redacted) MarshalText() ([]byte, error) { return []byte("***"), nil }

type panics struct{ n int }

func (panics) MarshalJSON() ([]byte, error) { panic("on purpose") }

func TestChangesAreFoundAndExplained(t *testing.T) {
	type memo struct {
		ID   int
		text string
	}
	for name, test := range map[string]struct {
		got         []value.Difference
		path, cause string
	}{
		"a promoted method":     {viaJSON(t, box[reading]{reading{noon, 21}}), "V.Celsius", "embedded field"},
		"a defined time":        {viaJSON(t, box[[]box[day]]{[]box[day]{{}, {day(noon)}}}), "V[].V", "defined from time.Time"},
		"an unexported field":   {viaJSON(t, memo{1, secret}), "text", "not exported"},
		"a URL's user":          {viaJSON(t, url.URL{User: url.User(secret)}), "User", "only unexported"},
		"a long integer":        {viaJSON(t, map[string]any{secret: int64(1<<60 + 1)}), "[]", "interface"},
		"a typed nil":           {viaJSON[any](t, []string(nil)), "", "interface"},
		"Latin-1":               {viaJSON(t, new(secret+"\xe9")), "", "UTF-8"},
		"Latin-1 in a key":      {viaJSON(t, map[string]int{secret + "\xe9": 1}), "", ""},
		"a skipped field":       {viaJSON(t, skips[string]{V: secret}), "V", `json:"-"`},
		"a skipped function":    {viaJSON(t, skips[func()]{V: func() {}}), "V", `json:"-"`},
		"a pointer to nil":      {viaJSON(t, box[**int]{new(*int)}), "V", ""},
		"empty raw JSON":        {viaJSON(t, box[json.RawMessage]{}), "V", "marshaling"},
		"a method that redacts": {viaJSON(t, redacted(secret)), "", "marshaling"},
		"a rounded big.Float":   {viaJSON(t, new(big.Float).SetPrec(200).SetRat(big.NewRat(1, 3))), "", "marshaling"},
		"a method that panics":  {between(panics{1}, panics{2}), "", "marshaling"},
		"NULL for a value":      {between(sql.NullBool{Valid: true}, sql.NullBool{}), "Valid", ""},
	} {
		if len(test.got) != 1 || test.got[0].Path != test.path || !strings.Contains(test.got[0].Cause, test.cause) || strings.Contains(test.got[0].String(), secret) {
			t.Errorf("%s: found %v, want %q at %q", name, test.got, test.cause, test.path)
		}
	}
}

func TestHarmlessChangesAreNotReported(t *testing.T) {
	type omits struct {
		S []int          `json:",omitempty"`
		M map[string]int `json:",omitempty"`
		F float64        `json:",omitempty"`
		X string         `json:"-" cache:"-"`
	}
	now := time.Now()
	for name, got := range map[string][]value.Difference{
		"empty, -0 and left out": viaJSON(t, omits{[]int{}, map[string]int{}, math.Copysign(0, -1), secret}),
		"NaN":                    between(map[float64]float64{math.NaN(): math.NaN()}, map[float64]float64{math.NaN(): math.NaN()}),
		"times":                  viaJSON(t, map[time.Time]time.Time{now: noon}),
		"big.Float":              viaJSON(t, big.NewFloat(0.1)),
		"big.Rat":                viaJSON(t, []*big.Rat{new(big.Rat), big.NewRat(2, 6)}),
		"addresses":              viaJSON(t, map[netip.Addr]net.IP{netip.MustParseAddr("fe80::1%eth0"): {192, 0, 2, 1}}),
		"raw JSON":               between(json.RawMessage(`[1, {"a":1,"b":2}]`), json.RawMessage(`[{"b":2,"a":1},1]`)),
		"another order":          between([]item{{SKU: "a", Price: 1}, {SKU: "b", Price: 2}}, []item{{SKU: "b", Price: 2}, {SKU: "a", Price: 1}}),
	} {
		if got != nil {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestOneDifferenceHidesNoOther(t *testing.T) {
	before := []item{{"a", "x", 1, 10}, {"b", "y", 2, 20}}
	for want, after := range map[string][]item{
		`["[].Title"]`:             {{"b", "z", 2, 20}, {"a", "x", 1, 10}},
		`["[].Title" "[].Price"]`:  {{"a", "z", 1, 20}, {"b", "y", 2, 10}},
		`["[].SKU" "[].Quantity"]`: {{"c", "x", 3, 10}, {"b", "y", 2, 20}},
		`[""]`:                     before[:1],
	} {
		if got := paths(between(before, after)); got != want {
			t.Errorf("the differences are at %s, want %s", got, want)
		}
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
	if got := paths(between(build(1), build(2))); got != `["Last"]` || between(build(1), build(1)) != nil {
		t.Errorf("the differences are at %s, want Last alone", got)
	}
}
