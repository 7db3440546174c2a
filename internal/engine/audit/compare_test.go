package audit

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"time"
)

func TestCompare(t *testing.T) {
	type line struct{ Item, Count int }
	type order struct {
		Total  int
		Lines  []line
		Raw    json.RawMessage
		Hidden int `json:"-"`
		Ratio  float64
		Groups [][]line
		ByName map[string]int
		Extra  any
		At     []time.Time
	}
	for name, c := range map[string]struct {
		a, b order
		want places
	}{
		"digits in another order":   {order{Total: 12}, order{Total: 21}, places{"Total"}},
		"lines in another order":    {order{Lines: []line{{1, 2}, {3, 4}}}, order{Lines: []line{{3, 4}, {1, 2}}}, nil},
		"counts that change places": {order{Lines: []line{{1, 2}, {3, 4}}}, order{Lines: []line{{1, 4}, {3, 2}}}, places{"Lines[].Count"}},
		"members in another order":  {order{Raw: []byte(`{"a":1,"b":2}`)}, order{Raw: []byte(`{"b":2,"a":1}`)}, nil},
		"wide integers":             {order{Total: 1 << 60}, order{Total: 1<<60 + 1}, places{"Total"}},
		"a field that JSON lacks":   {order{Hidden: 1}, order{Hidden: 2}, places{"Hidden"}},
		"a value that JSON refuses": {order{Ratio: math.NaN()}, order{Ratio: math.NaN(), Total: 1}, places{"Total"}},

		"another order and another field": {order{Lines: []line{{1, 2}, {3, 4}}}, order{Total: 1, Lines: []line{{3, 4}, {1, 2}}}, places{"Total"}},
		"another order and another count": {order{Lines: []line{{1, 2}, {3, 4}}}, order{Lines: []line{{3, 5}, {1, 2}}}, places{"Lines[].Count"}},
		"another order that JSON refuses": {order{Ratio: math.NaN(), Lines: []line{{1, 2}, {3, 4}}}, order{Ratio: -math.NaN(), Lines: []line{{3, 4}, {1, 2}}}, nil},
		"another order hides no field":    {order{Lines: []line{{1, 2}, {3, 4}}}, order{Hidden: 1, Lines: []line{{3, 4}, {1, 2}}}, places{"Hidden"}},
		"members and another field":       {order{Raw: []byte(`[1,2]`)}, order{Total: 1, Raw: []byte(`[2,1]`)}, places{"Total"}},
		"another member":                  {order{Raw: []byte(`[1,2]`)}, order{Raw: []byte(`[1,3]`)}, places{"Raw"}},
		"one more line":                   {order{Lines: []line{{1, 2}}}, order{Lines: []line{{1, 2}, {3, 4}}}, places{"Lines"}},
		"a repeated line":                 {order{Lines: []line{{1, 2}, {1, 2}, {3, 2}}}, order{Lines: []line{{1, 2}, {3, 2}, {3, 2}}}, places{"Lines[].Item"}},
		"groups in another order":         {order{Groups: [][]line{{{1, 2}}, {{3, 4}, {5, 6}}}}, order{Groups: [][]line{{{5, 6}, {3, 4}}, {{1, 2}}}}, nil},
		"a line in another group":         {order{Groups: [][]line{{{1, 0}, {2, 0}}, {{3, 0}}}}, order{Groups: [][]line{{{1, 0}, {3, 0}}, {{2, 0}}}}, places{"Groups[][].Item"}},
		"values under other keys":         {order{ByName: map[string]int{"a": 1, "b": 2}}, order{ByName: map[string]int{"a": 2, "b": 1}}, places{"ByName[]"}},
		"another key":                     {order{ByName: map[string]int{"a": 1}}, order{ByName: map[string]int{"b": 1}}, places{"ByName"}},
		"another order in an interface":   {order{Extra: []any{1, "a", nil}}, order{Extra: []any{nil, "a", 1}}, nil},
		"another type in an interface":    {order{Extra: 1}, order{Extra: int64(1)}, places{"Extra"}},
		"times in another order and zone": {order{At: []time.Time{time.Unix(1, 0), time.Unix(2, 0)}}, order{At: []time.Time{time.Unix(2, 0).In(time.FixedZone("", 3600)), time.Unix(1, 0)}}, nil},
	} {
		if got := compare(&Answer{Value: &c.a}, &Answer{Value: &c.b}); !slices.Equal(got, c.want) {
			t.Errorf("%s: the values differ at %q, want %q", name, got, c.want)
		}
	}
}

func TestCompareEndsOnACycle(t *testing.T) {
	type node struct {
		Name  string
		Links []*node
	}
	star := func(names ...string) *Answer {
		hub := new(node)
		for _, name := range names {
			hub.Links = append(hub.Links, &node{name, []*node{hub, hub}})
		}
		return &Answer{Value: &hub}
	}
	if got := compare(star("a", "b"), star("b", "a")); len(got) > 0 {
		t.Errorf("links in another order differ at %q", got)
	}
	if got, want := compare(star("a", "b"), star("c", "a")), (places{"Links[].Name"}); !slices.Equal(got, want) {
		t.Errorf("the values differ at %q, want %q", got, want)
	}
}

func TestPlaceCoversWhatIsInsideIt(t *testing.T) {
	all := places{existence, wholeValue, "Line", "Line.Count", "Lines", "Lines[].Count"}
	for outer, want := range map[string]places{
		existence:  nil,
		wholeValue: {existence},
		"Line":     {existence, wholeValue, "Lines", "Lines[].Count"},
		"Lines":    {existence, wholeValue, "Line", "Line.Count"},
	} {
		if got := all.outside(places{outer}); !slices.Equal(got, want) {
			t.Errorf("outside %q are %q, want %q", outer, got, want)
		}
	}
}
