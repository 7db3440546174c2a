package jsonshape_test

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/value/jsonshape"
)

func shape[V any]() *jsonshape.Shape { return jsonshape.Of(reflect.TypeFor[V]()) }

func hash[V any]() uint32 { return shape[V]().Hash() }

type tree struct {
	Name     string
	Children []tree
}

type onlyItself []onlyItself

// A change to any of these makes every process check, and perhaps reload, the
// entries of the release before.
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
