package jsonshape_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/value/jsonshape"
)

type order struct {
	ID       int64     `json:"id"`
	Customer string    `json:"customer"`
	Email    string    `json:"email"`
	Status   string    `json:"status"`
	Note     string    `json:"note,omitempty"`
	Total    int64     `json:"total_cents"`
	Paid     bool      `json:"paid"`
	Created  time.Time `json:"created_at"`
	Address  *address  `json:"address"`
	Items    []item    `json:"items"`
}

type address struct {
	Street string `json:"street"`
	City   string `json:"city"`
}

type item struct {
	SKU      string `json:"sku"`
	Name     string `json:"name"`
	Quantity int    `json:"quantity"`
	Price    int64  `json:"price_cents"`
}

var usualOrder = order{
	ID: 1234567, Customer: "Ada Lovelace", Email: "ada@example.com", Status: "shipped", Total: 12997, Paid: true,
	Created: time.Date(2024, 5, 6, 7, 8, 9, 123456000, time.UTC), Address: &address{"12 St James's Square", "London"},
	Items: []item{{"KB-0042", "Mechanical keyboard", 1, 8999}, {"CB-0007", "Braided cable, 2 m", 2, 1999}},
}

// wrapped marshals itself, and writes its field as encoding/json would.
type wrapped[T any] struct{ Inner T }

func (w wrapped[T]) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]T{"Inner": w.Inner})
}

func encode(tb testing.TB, v any) []byte {
	tb.Helper()
	b, err := json.Marshal(v)
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

const hit = "a hit"

// verdict returns the path of what is missing, or hit.
func verdict(s *jsonshape.Shape, payload []byte, writerKnown bool) string {
	if path, missing := s.Missing(payload, writerKnown); missing {
		return path
	}
	return hit
}

func TestMissing(t *testing.T) {
	type Pair struct{ A, B int }
	type optional struct {
		A int `json:",omitempty"`
		B int `json:",omitzero"`
	}
	type neverEmpty struct {
		P Pair `json:",omitempty"` //nolint:modernize // That the option has no effect is what is tested.
	}
	type escaped struct {
		A int `json:"a<b"`
		K int `json:"é"`
	}
	type byCase struct {
		Upper int `json:"ID"`
		Lower int `json:"id"`
	}
	type embeds struct {
		*Pair
		C int
	}
	for _, test := range []struct {
		reader            *jsonshape.Shape
		payload           string
		noHash, otherHash string
	}{
		{shape[Pair](), `{"A":1,"B":2}`, hit, hit},
		{shape[Pair](), ` { "B" : 2 , "X" : {"y":["}\"",{}]} , "A" : 1 } `, hit, hit},
		{shape[Pair](), `{"a":1,"\u0062":2}`, hit, hit},
		{shape[Pair](), `{"A":1}`, "B", "B"},
		{shape[Pair](), `{"A":1,"A":2}`, "B", "B"},
		{shape[Pair](), `{"A":1,"X":{"B":2},"Y":"\",\"B\":2"}`, "B", "B"},
		{shape[Pair](), `{"A":1,"B":null}`, "B", "B"},
		{shape[Pair](), `{}`, "A", "A"},
		{shape[Pair](), `null`, "", ""},
		{shape[Pair](), `[]`, "", ""},
		{shape[Pair](), ``, "", ""},
		{shape[*Pair](), `null`, hit, "A"},
		{shape[[]Pair](), `[]`, hit, "[].A"},
		{shape[[]*Pair](), `[{"A":1,"B":2},null,{"A":1}]`, "[].B", "[].B"},
		{shape[map[int]Pair](), `{"1":{"A":1,"B":2},"2":{"B":2}}`, "[].A", "[].A"},
		{shape[struct{ P *Pair }](), `{"P":null}`, hit, hit},
		{shape[struct{ P *Pair }](), `{}`, "P", "P"},
		{shape[struct{ P []Pair }](), `{"P":[]}`, hit, hit},
		{shape[struct{ P []int }](), `{"P":[1,null]}`, "P[]", "P[]"},
		{shape[struct{ P [3]int }](), `{"P":[1,2]}`, "P", "P"},
		{shape[struct{ P any }](), `{"P":{"x":null}}`, hit, hit},
		{shape[struct{ T time.Time }](), `{"T":"2024-05-06T07:08:09Z"}`, hit, hit},
		{shape[tree](), `{"Name":"","Children":[{"Name":"","Children":[{"Name":""}]}]}`, "Children[].Children[].Children", "Children[].Children[].Children"},
		{shape[optional](), `{"A":1,"X":1}`, hit, "B"},
		{shape[optional](), `{}`, hit, "A"},
		{shape[optional](), `{"X":1}`, "", "A"},
		{shape[neverEmpty](), `{}`, "P", "P"},
		{shape[escaped](), `{"a\u003cb":1,"é":2}`, hit, hit},
		{shape[escaped](), `{"É":2,"a\u003cb":1}`, hit, hit},
		{shape[byCase](), `{"id":1}`, "Upper", "Upper"},
		{shape[byCase](), `{"Id":1}`, "Lower", "Lower"},
		{shape[embeds](), `{"C":1}`, hit, "A"},
		{shape[embeds](), `{"A":1,"C":1}`, "B", "B"},
		{shape[wrapped[Pair]](), `{"Inner":{"A":1}}`, "Inner.B", "Inner.B"},
		{shape[wrapped[Pair]](), `{"X":1}`, hit, "Inner"},
		{shape[any](), `{"A":1}`, hit, ""},
		{shape[map[string]int](), `{"A":1}`, hit, ""},
		{shape[int](), `null`, "", ""},
		{shape[time.Time](), `"2024-05-06T07:08:09Z"`, hit, ""},
	} {
		for writerKnown, want := range map[bool]string{false: test.noHash, true: test.otherHash} {
			if got := verdict(test.reader, []byte(test.payload), writerKnown); got != want {
				t.Errorf("Missing(%s, %v) gives %q, want %q", test.payload, writerKnown, got, want)
			}
		}
	}
}

func TestEveryFieldOfAWideStructIsChecked(t *testing.T) {
	var fields []reflect.StructField
	for i := range 320 {
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: reflect.TypeFor[int]()})
	}
	for _, n := range []int{64, 65, 256, 257, 320} {
		reader := jsonshape.Of(reflect.StructOf(fields[:n]))
		for written, want := range map[int]string{n: hit, n - 1: fields[n-1].Name} {
			payload := encode(t, reflect.New(reflect.StructOf(fields[:written])).Interface())
			if got := verdict(reader, payload, true); got != want {
				t.Errorf("%d fields of %d give %q, want %q", written, n, got, want)
			}
		}
	}
}

func TestEndlessNestingIsAMiss(t *testing.T) {
	if verdict(shape[onlyItself](), []byte(strings.Repeat("[", 1<<24)), false) == hit {
		t.Error("the payload was accepted")
	}
}

func TestAHitDoesNotAllocate(t *testing.T) {
	s := shape[order]()
	payload := s.AppendOmitted(encode(t, usualOrder))
	payload = []byte(strings.NewReplacer(`"id"`, `"extra":[1],"ID"`).Replace(string(payload)))
	for _, writerKnown := range []bool{false, true} {
		got := hit
		if n := testing.AllocsPerRun(10, func() { got = verdict(s, payload, writerKnown) }); n != 0 || got != hit {
			t.Errorf("Missing(_, %v) gives %q with %v allocations, want a hit with none", writerKnown, got, n)
		}
	}
}

func FuzzMissing(f *testing.F) {
	f.Add(encode(f, usualOrder))
	f.Add([]byte(`{"Name":"\"","Children":[{"children":null,"\u004eame":"x"}]} `))
	f.Add([]byte(`{"a":[{"Inner":[1,2]},null]}`))
	types := []reflect.Type{reflect.TypeFor[order](), reflect.TypeFor[*tree](), reflect.TypeFor[map[string][]*struct{ Inner [2]int }]()}
	var shapes []*jsonshape.Shape
	for _, typ := range types {
		shapes = append(shapes, jsonshape.Of(typ))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		for i, s := range shapes {
			s.Missing(payload, true)
			s.AppendOmitted(slices.Clip(payload))
			_, missing := s.Missing(payload, false)
			// The reference keeps only the last of two members with one name, so it may see less.
			if json.Unmarshal(payload, reflect.New(types[i]).Interface()) == nil && !missing && lacks(types[i], parse(t, payload), false) {
				t.Errorf("%q was accepted for %v", payload, types[i])
			}
		}
	})
}

func BenchmarkOrder(b *testing.B) {
	s, payload := shape[order](), encode(b, usualOrder)
	listed := s.AppendOmitted(encode(b, usualOrder))
	b.Logf("%d bytes, or %d with the list", len(payload), len(listed))
	for _, bench := range []struct {
		name string
		run  func()
	}{
		{"Unmarshal", func() { _ = json.Unmarshal(payload, new(order)) }},
		{"MissingWithNoHash", func() { s.Missing(payload, false) }},
		{"MissingWithAnotherHash", func() { s.Missing(listed, true) }},
		{"AppendOmitted", func() { s.AppendOmitted(payload) }},
		{"Of", func() { shape[order]() }},
	} {
		b.Run(bench.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				bench.run()
			}
		})
	}
}
