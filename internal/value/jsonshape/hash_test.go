package jsonshape_test

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"sync"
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

// wrapped marshals itself, and writes its field as encoding/json would.
type wrapped[T any] struct{ Inner T }

func (w wrapped[T]) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]T{"Inner": w.Inner})
}

func shape[V any]() jsonshape.Shape { return jsonshape.Of(reflect.TypeFor[V]()) }

func hash[V any]() uint32 { return shape[V]().Hash }

type tree struct {
	Name     string
	Children []tree
}

type onlyItself []onlyItself

// A change to any of these makes every process reload the entries of earlier releases.
func TestHashesAreThoseOfEarlierReleases(t *testing.T) {
	got := []uint32{jsonshape.RawHash, hash[int](), hash[any](), hash[time.Time](), hash[order](), hash[*tree](), hash[map[string][2][]byte]()}
	if want := []uint32{1, 0x4defb6, 0x82d773, 0x28c42f, 0x5ab2f4, 0x5f3979, 0xccbf9d}; !reflect.DeepEqual(got, want) {
		t.Errorf("the hashes are %#v, want %#v", got, want)
	}
}

func TestHashIgnoresWhatJSONDoesNotShow(t *testing.T) {
	type id int32
	type base struct{ A id }
	type forest struct {
		Children []tree
		Name     string
	}
	want := hash[struct{ A, B int }]()
	for name, got := range map[string]uint32{
		"the order":  hash[struct{ B, A int }](),
		"type names": hash[struct{ A, B id }](),
		"embedding": hash[struct {
			base
			B uint8
		}](),
		"Go names and skipped fields": hash[struct {
			X    int `json:"A"`
			Y    int `json:"-"`
			B, _ int
		}](),
	} {
		if got != want {
			t.Errorf("%s changed the hash", name)
		}
	}
	if hash[tree]() != hash[forest]() {
		t.Error("writing out one level of a recursive type changed the hash")
	}
}

func TestDifferentShapesHaveDifferentHashes(t *testing.T) {
	type Base struct{ A int }
	seen := map[uint32]int{0: -1, jsonshape.RawHash: -1}
	for i, h := range []uint32{
		hash[int](), hash[*int](), hash[float64](), hash[bool](), hash[string](), hash[[]byte](), hash[any](),
		hash[[]int](), hash[[2]int](), hash[[3]int](), hash[map[string]int](), hash[map[string]any](), hash[onlyItself](),
		hash[time.Time](), hash[netip.Addr](), hash[json.RawMessage](), hash[[]time.Time](), hash[[]netip.Addr](),
		hash[struct{}](), hash[Base](), hash[struct{ *Base }](), hash[struct{ B int }](), hash[struct{ A, B int }](),
		hash[struct{ A *int }](), hash[struct{ A []Base }](), hash[struct{ A []struct{ B int } }](),
		hash[wrapped[Base]](), hash[wrapped[struct{ A, B int }]](), hash[tree](),
		hash[struct {
			A int `json:",omitempty"`
		}](),
		hash[struct {
			A int `json:",omitzero"`
		}](),
		hash[struct {
			A int `json:",string"`
		}](),
	} {
		if other, ok := seen[h]; ok || h >= 1<<24 {
			t.Errorf("type %d has the hash %#x, which is too large or is that of type %d", i, h, other)
		}
		seen[h] = i
	}
}

func TestCompleteMeansThatJSONLeavesOutNoField(t *testing.T) {
	type Base struct{ ID int }
	type day time.Time
	type guarded struct {
		sync.Mutex
		*Base
		Memo string `json:"-" cache:"-"`
	}
	type secret struct {
		Hash string `json:"-"`
	}
	type shadows struct {
		Base
		ID int
	}
	type reading struct {
		time.Time
		Celsius int
	}
	for name, test := range map[string]struct{ got, want bool }{
		"an order":            {shape[order]().Complete, true},
		"what is not data":    {shape[guarded]().Complete, true},
		"own methods":         {shape[map[netip.Addr]struct{ time.Time }]().Complete, true},
		"an unexported field": {shape[[]struct{ A, b int }]().Complete, false},
		"a skipped field":     {shape[struct{ S *secret }]().Complete, false},
		"one that's embedded": {shape[struct{ secret }]().Complete, false},
		"a shadowed field":    {shape[shadows]().Complete, false},
		"a promoted method":   {shape[reading]().Complete, false},
		"a defined time":      {shape[day]().Complete, false},
	} {
		if test.got != test.want {
			t.Errorf("%s: Complete is %t", name, test.got)
		}
	}
}
