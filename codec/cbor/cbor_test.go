package cbor_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/codec/cbor"
	"github.com/tiercache/tiercache/internal/value/codecs"
)

func roundTrip[V any](t *testing.T, v V) V {
	t.Helper()
	codec := cbor.New[V]()
	b, err := codec.Marshal(v)
	if err == nil {
		v, err = codec.Unmarshal(b)
	}
	if err != nil {
		t.Fatalf("%T: %v", v, err)
	}
	return v
}

func keeps[V any](t *testing.T, v V) {
	t.Helper()
	if got := roundTrip(t, v); !reflect.DeepEqual(got, v) {
		t.Errorf("a %T came back as %.200s", v, fmt.Sprintf("%#v", got))
	}
}

// level has a text and nothing else to show.
type level struct{ name string }

func (l level) MarshalText() ([]byte, error)  { return []byte(l.name), nil }
func (l *level) UnmarshalText(b []byte) error { l.name = string(b); return nil }

type node struct {
	Next    *node
	Skipped *node `json:"-"`
}

func TestValuesComeBackTheSame(t *testing.T) {
	keeps(t, "caf\xe9")
	keeps(t, map[string][]byte{"\xff": {0, 255}, "nil": nil, "empty": {}})
	keeps(t, map[[2]int]uint64{{1, 2}: math.MaxUint64})
	keeps(t, map[string]any{"id": int64(1<<63 - 1), "wide": new(big.Int).Lsh(big.NewInt(1), 80), "doc": map[string]any{"list": []any{"a", 1.5, nil}}})
	keeps(t, []any{time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), math.Inf(-1), []byte{1}, big.NewInt(1)})
	keeps(t, struct {
		Addr   netip.Addr
		Level  level
		Null   sql.NullTime
		Raw    json.RawMessage
		Zero   *int `json:",omitempty"`
		ID, Id int  //nolint:revive // The two differ only by case.
	}{netip.MustParseAddr("::1"), level{"gold"}, sql.NullTime{}, nil, new(0), 1, 2})
	keeps(t, (*node)(nil))
	if got := roundTrip(t, math.NaN()); !math.IsNaN(got) {
		t.Errorf("NaN came back as %v", got)
	}
}

func TestTimeKeepsItsNanosecondsAndOffset(t *testing.T) {
	for _, want := range []time.Time{{}, time.Date(1901, 2, 3, 4, 5, 6, 123456789, time.FixedZone("NPT", 5*3600+45*60)), time.Date(9999, 12, 31, 0, 0, 0, 1, time.UTC)} {
		if got := roundTrip(t, want); got.Format(time.RFC3339Nano) != want.Format(time.RFC3339Nano) {
			t.Errorf("%v came back as %v", want, got)
		}
	}
}

func TestLargeAndDeepValuesComeBack(t *testing.T) {
	pairs := map[int]bool{}
	for i := range 140_000 {
		pairs[i] = true
	}
	keeps(t, pairs)
	keeps(t, make([]int, 200_000))
	var list *node
	for range 4000 {
		list = &node{Next: list}
	}
	keeps(t, list)
}

func TestCycleIsAnError(t *testing.T) {
	loop, inMap, inSlice := new(node), map[string]any{}, []any{nil}
	loop.Next, inMap["self"], inSlice[0] = loop, inMap, inSlice
	for _, v := range []any{loop, inMap, inSlice} {
		if _, err := cbor.New[any]().Marshal(v); err == nil || !strings.Contains(err.Error(), "part of a cycle") {
			t.Errorf("Marshal of a %T failed with %v", v, err)
		}
	}
	loop.Next, loop.Skipped = nil, loop
	keeps(t, roundTrip(t, loop))
}

func identity[V any]() string { return codecs.Erase[V](cbor.New[V]()).Identity }

func TestIdentityChangesWithWhatIsWritten(t *testing.T) {
	type item struct{ Price int }
	type renamed struct {
		Price  int
		hidden int //nolint:unused // It must make no difference.
	}
	if a, b := identity[[]item](), identity[[]renamed](); a != b {
		t.Errorf("types that write the same have the identities %q and %q", a, b)
	}
	seen := map[string]bool{}
	for _, id := range []string{
		identity[item](), identity[*item](), identity[[]item](), identity[[2]item](), identity[[3]item](), identity[map[int]item](),
		identity[map[string]item](), identity[[]struct{ Price, Tax int }](), identity[struct{ Price float64 }](), identity[struct{ item }](),
		identity[time.Time](), identity[netip.Addr](), identity[node](), identity[any](),
		identity[struct {
			Price int `json:"cost"`
		}](),
		identity[struct {
			_     struct{} `cbor:",toarray"`
			Price int
		}](),
	} {
		if seen[id] {
			t.Errorf("two types have the identity %q", id)
		}
		seen[id] = true
	}
}
