package value_test

import (
	"bytes"
	"container/list"
	"context"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"
	"unique"

	"github.com/tiercache/tiercache/internal/value"
)

const secret = "s3cret"

var (
	newYork, _ = time.LoadLocation("America/New_York")
	kolkata    = time.FixedZone("IST", 19800)
	noon       = time.Date(2026, 3, 7, 12, 0, 0, 5, newYork)
)

type (
	box[T any]    struct{ V T }
	hidden[T any] struct{ v T }
	day           time.Time
	reading       struct {
		time.Time
		Celsius int
	}
	decimal struct {
		value *big.Int
		exp   int32
	}
	node struct {
		N           int
		Left, Right *node
	}
	guarded struct {
		mu    sync.Mutex
		Items []string
	}
)

func planFor[V any]() *value.Plan { return value.PlanOf(reflect.TypeFor[V]()) }

func roundTrip[V any](t *testing.T, v V) (decoded V) {
	t.Helper()
	data, err := planFor[V]().Encode(nil, &v)
	if err = errors.Join(err, planFor[V]().Decode(data, &decoded)); err != nil {
		t.Fatalf("%T: %v", v, err)
	}
	return decoded
}

func copyOf[V any](v V) V { return value.Copy(planFor[V](), &v) }

func TestAwkwardValuesComeBackEqual(t *testing.T) {
	link, _ := url.Parse("https://me:pw@example.com/a%2Fb?q=1#top")
	_, network, _ := net.ParseCIDR("192.0.2.0/24")
	for _, v := range []any{
		hidden[string]{secret},
		struct {
			Hash string `json:"-"`
		}{secret},
		reading{noon, 21}, day(noon), time.Time{}, noon.In(kolkata), noon.Local(), noon.AddDate(20000, 0, 0), newYork,
		"caf\xe9", map[string]int{"\xe9": 1, "\xe8": 2},
		[]json.RawMessage{nil, {}, []byte(`{ "a": "<b>" }`), []byte("not JSON")},
		map[string]any{"id": int64(1<<60 + 1), "n": json.Number("1.50"), "at": noon, "raw": json.RawMessage("1"), "rows": []map[string]any{nil, {}}},
		[][]int{nil, {}}, []map[int]int{nil, {}}, box[**int]{new(*int)}, make([]struct{}, 300), map[struct{}]struct{}{{}: {}},
		decimal{big.NewInt(150), -2}, new(big.Int).Lsh(big.NewInt(-1), 200), big.NewRat(2, 6), new(big.Float).SetPrec(200).SetRat(big.NewRat(1, 3)),
		sql.NullString{String: "left over"}, sql.NullTime{Time: noon, Valid: true}, sql.Null[any]{V: int64(1), Valid: true},
		net.IP{192, 0, 2, 1}, network, link, netip.MustParsePrefix("10.0.0.0/8"), netip.MustParseAddrPort("[fe80::1%eth0]:80"),
		map[netip.Addr]int{{}: 1, netip.MustParseAddr("::ffff:1.2.3.4"): 2, netip.MustParseAddr("1.2.3.4"): 3},
		map[unique.Handle[string]]int{{}: 1, unique.Make(""): 2, unique.Make("a"): 3},
		map[time.Time]int{noon: 1, noon.UTC(): 2}, map[box[[2]int]]bool{{[2]int{1, 2}}: true}, map[any]any{1: nil, "1": 1.0},
		struct {
			F func()
			C chan int
			E error
			G *guarded
		}{},
	} {
		p := value.PlanOf(reflect.TypeOf(v))
		original, decoded, copied := reflect.New(reflect.TypeOf(v)), reflect.New(reflect.TypeOf(v)), reflect.New(reflect.TypeOf(v))
		original.Elem().Set(reflect.ValueOf(v))
		data, err := p.Encode([]byte("head"), original.Interface())
		if err = errors.Join(err, p.Decode(data[4:], decoded.Interface())); err != nil || !reflect.DeepEqual(decoded.Elem().Interface(), v) {
			t.Errorf("%#v was decoded as %#v, %v", v, decoded.Elem(), err)
		}
		if p.Copy(copied.Interface(), original.Interface()); !reflect.DeepEqual(copied.Elem().Interface(), v) {
			t.Errorf("%#v was copied as %#v", v, copied.Elem())
		}
	}
}

func TestFloatsKeepTheirBits(t *testing.T) {
	for _, bits := range []uint64{0x7ff8_0000_0000_0123, 0xfff0_0000_0000_0001, 1 << 63} {
		if got := math.Float64bits(roundTrip(t, math.Float64frombits(bits))); got != bits {
			t.Errorf("%#x came back as %#x", bits, got)
		}
	}
}

func TestFieldThatIsLeftOutIsZero(t *testing.T) {
	type row struct {
		ID     int
		Token  string `cache:"-"`
		Client func() `cache:"-"`
	}
	loaded := map[string][]*row{"a": {{1, secret, func() {}}}}
	for _, got := range []map[string][]*row{roundTrip(t, loaded), copyOf(loaded), {"a": {new(copyOf(*loaded["a"][0]))}}} {
		if !reflect.DeepEqual(*got["a"][0], row{ID: 1}) {
			t.Errorf("got %+v, want only the ID", got["a"][0])
		}
	}
	if data, _ := planFor[map[string][]*row]().Encode(nil, &loaded); bytes.Contains(data, []byte(secret)) || loaded["a"][0].Token != secret {
		t.Error("the field is in the bytes, or has gone from the original")
	}
}

func refusal[V any](v V) (u *value.Unstorable) {
	_, err := planFor[V]().Encode(nil, &v)
	errors.As(err, &u)
	return u
}

func chain(n int) (head *node) {
	for i := range n {
		head = &node{N: i, Left: head}
	}
	return head
}

func TestUnstorableNamesThePlaceAndNotTheValue(t *testing.T) {
	ring, loop, now := &node{}, []any{secret, nil}, time.Now()
	ring.Right, loop[1] = &node{Left: ring}, loop
	for _, test := range []struct {
		got  *value.Unstorable
		want string
	}{
		{refusal(map[string][]box[func()]{secret: {{func() {}}}}), "the value at [][].V holds a function"},
		{refusal(box[hidden[chan int]]{hidden[chan int]{make(chan int)}}), "the value at V.v holds a channel"},
		{refusal(box[*guarded]{&guarded{}}), "the value at V points to a value_test.guarded, which holds a lock"},
		{refusal(new(sql.DB)), "the value points to a sql.DB, which holds a lock"},
		{refusal(box[error]{errors.New(secret)}), "the value at V is an interface that holds a *errors.errorString"},
		{refusal(box[fmt.Stringer]{time.Second}), "the value at V is an interface that holds a time.Duration"},
		{refusal([]any{day{}}), "the value at [] is an interface that holds a value_test.day"},
		{refusal(unique.Make(7)), "the value holds a unique.Handle[int]"},
		{refusal(ring), "the value at Right.Left is part of a cycle"},
		{refusal(loop), "the value at [] is part of a cycle"},
		{refusal(chain(10_001)), "the value at Left... is nested too deeply"},
		{refusal(map[*string]int{new(secret): 1}), "the value at [] is a pointer in a map's key, which means nothing in another process"},
		{refusal(map[time.Time]int{now: 1, now.Round(0): 2}), "the value is a map with keys that cannot be told apart once they are stored"},
	} {
		if test.got == nil || test.got.Error() != test.want || test.got.InMessage {
			t.Errorf("the error is %#v, want %q", test.got, test.want)
		}
	}
	if got := roundTrip(t, chain(10_000)); got.N != 9_999 {
		t.Errorf("the deepest value that is allowed begins with %d", got.N)
	}
}

func TestSharedPartsStaySharedAndDoNotMultiply(t *testing.T) {
	type graph struct {
		Nodes *node
		Lists any
		Maps  any
		Rows  [][]int
	}
	g, row := graph{Nodes: &node{N: 7}, Lists: 1, Maps: 1}, make([]int, 1<<16)
	for range 150 {
		g.Nodes, g.Lists, g.Maps = &node{Left: g.Nodes, Right: g.Nodes}, []any{g.Lists, g.Lists}, map[string]any{"a": g.Maps, "b": g.Maps}
	}
	for range 1 << 16 {
		g.Rows = append(g.Rows, row)
	}
	for _, got := range []graph{roundTrip(t, g), copyOf(g)} {
		if size := planFor[graph]().Size(&got); size > 4<<20 || got.Nodes == g.Nodes || &got.Rows[0][0] == &row[0] {
			t.Errorf("the value takes %d bytes, or is the original", size)
		}
		n := got.Nodes
		for n.Left != nil && n.Left == n.Right {
			n = n.Left
		}
		if n.N != 7 {
			t.Error("two pointers to one node have come apart")
		}
	}
}

type writer struct{ write func([]byte) (int, error) }

func (w *writer) Write(b []byte) (int, error) { return w.write(b) }

func TestCopySharesWhatIsNotData(t *testing.T) {
	type entity struct {
		Err     error
		Context context.Context
		Type    reflect.Type
		Owned   *guarded
		Writer  io.Writer
		Events  chan int
		Timer   *time.Timer
	}
	loaded := entity{io.EOF, context.WithValue(t.Context(), &node{}, 1), reflect.TypeFor[int](), &guarded{}, &writer{}, make(chan int), time.NewTimer(0)}
	if got := copyOf(loaded); got != loaded {
		t.Errorf("the copy is %+v, want %+v", got, loaded)
	}
	if planFor[struct {
		F func()
		S [2]string
		T day
		A netip.Addr
		G *guarded
	}]().NeedsCopy() {
		t.Error("NeedsCopy is true for a type with nothing to copy")
	}
}

func TestCopyGoesIntoPlainDataInInterfaces(t *testing.T) {
	loaded := []any{&node{N: 1}, box[[]int]{[]int{1}}, box[*int]{new(1)}}
	got := copyOf(loaded)
	if !reflect.DeepEqual(got, loaded) {
		t.Fatalf("the copy is %v, want %v", got, loaded)
	}
	before := fmt.Sprint(loaded[0], loaded[1], *loaded[2].(box[*int]).V)
	got[0].(*node).N, got[1].(box[[]int]).V[0], *got[2].(box[*int]).V = 2, 2, 2
	if after := fmt.Sprint(loaded[0], loaded[1], *loaded[2].(box[*int]).V); after != before {
		t.Errorf("changing the copy made the original %s", after)
	}
}

func TestValueWithALockIsCopiedUnlocked(t *testing.T) {
	loaded := &guarded{Items: []string{"a"}}
	loaded.mu.Lock()
	for _, got := range []*guarded{copyOf(loaded), roundTrip(t, loaded), copyOf([]*guarded{loaded})[0]} {
		if got == loaded || !got.mu.TryLock() || got.Items[0] != "a" || &got.Items[0] == &loaded.Items[0] {
			t.Errorf("got %v, want an unlocked copy", got.Items)
		}
	}
}

func TestPointerKeysStillFindTheirEntries(t *testing.T) {
	type graph struct {
		Weights map[*node]int
		ByAny   map[any]int
		Nodes   []*node
	}
	inside, outside := &node{}, &node{}
	got := copyOf(graph{map[*node]int{inside: 1, outside: 2}, map[any]int{inside: 3, [2]*node{inside, outside}: 4, io.EOF: 5}, []*node{inside}})
	if n := got.Nodes[0]; n == inside || got.Weights[n] != 1 || got.Weights[outside] != 2 || got.ByAny[n] != 3 || got.ByAny[[2]*node{n, outside}] != 4 || got.ByAny[io.EOF] != 5 {
		t.Errorf("the copy is %v", got)
	}
}

func TestCycleIsCopiedAsACycle(t *testing.T) {
	ring, self := &node{}, map[string]any{}
	ring.Left, self["self"] = &node{Left: ring}, self
	if got := copyOf(ring); got == ring || got.Left.Left != got || planFor[*node]().Size(&got) != 2*value.Allocated(int64(reflect.TypeFor[node]().Size())) {
		t.Error("the copy is not a ring of two new nodes")
	}
	got := copyOf(self)
	got["new"] = 1
	if len(self) != 1 || len(got["self"].(map[string]any)) != 2 {
		t.Error("the copy is not a new map that holds itself")
	}
}

func TestListIsCopiedWithItsRoot(t *testing.T) {
	type ordered struct {
		First *list.Element
		List  *list.List
		Inner list.List
	}
	loaded := &ordered{List: list.New()}
	loaded.First = loaded.List.PushBack(1)
	loaded.Inner.PushBack(1)
	got := copyOf(loaded)
	for _, l := range []*list.List{got.List, &got.Inner} {
		l.PushBack(2)
		if e := l.Front(); e.Value != 1 || e.Next().Value != 2 || e.Next().Next() != nil || e.Prev() != nil {
			t.Error("the copy is not a list of two")
		}
	}
	if got.First != got.List.Front() || loaded.List.Front().Next() != nil || loaded.Inner.Front().Next() != nil {
		t.Error("the element is not in the copy, or the original has grown")
	}
}

func TestLongChainOverflowsNoStack(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(32 << 20))
	const length = 1_500_000
	head, p := chain(length), planFor[*node]()
	got := copyOf(head)
	if refusal(head) == nil || p.Size(&got) < 12*length || p.Compare(&head, &got) != nil {
		t.Error("the chain was stored, measured as small, or differs from its copy")
	}
	for a, b := head, got; a != nil || b != nil; a, b = a.Left, b.Left {
		if a == b || a.N != b.N {
			t.Fatalf("node %d is shared or wrong", a.N)
		}
	}
	var nested any
	for range length / 5 {
		nested = [1]box[any]{{nested}}
	}
	if copied := copyOf(nested); planFor[any]().Size(&copied) < 8*length/5 {
		t.Error("values that nest through interfaces were not measured")
	}
}

type sample struct {
	ID    int64
	name  string
	At    time.Time
	Tags  map[string]any
	Next  *sample
	Price float32
}

func TestBytesAndShapeNeverChange(t *testing.T) {
	v := sample{-2, "a", time.Unix(1, 2).In(kolkata), map[string]any{"y": []byte{9}, "x": 1.5}, &sample{}, 1}
	data, _ := planFor[sample]().Encode(nil, &v)
	if got, want := fmt.Sprintf("%x %s", planFor[sample]().Shape(), hex.EncodeToString(data)), "d5e5ccedeea2f78 4400000003010202031a03495354000103495354b0b502000000ffffffffffffffffff01040139000000000000f83f01230309030000ffdb8ff9ce0300010000000000000000803f617879"; got != want {
		t.Errorf("the shape and the bytes are\n%s, want\n%s", got, want)
	}
}

func TestShapeTellsTypesApart(t *testing.T) {
	type ab struct{ A, B int }
	seen := map[uint64]int{}
	for i, p := range []*value.Plan{
		planFor[ab](), planFor[struct{ B, A int }](), planFor[struct{ A, b int }](), planFor[struct{ A, B int64 }](), planFor[struct{ A, B, C int }](),
		planFor[*ab](), planFor[[]ab](), planFor[[1]ab](), planFor[[2]ab](), planFor[map[int]ab](), planFor[map[string]ab](),
		planFor[box[[]byte]](), planFor[box[string]](), planFor[box[time.Time]](), planFor[box[any]](), planFor[node](), planFor[box[node]](),
	} {
		if j, ok := seen[p.Shape()]; ok {
			t.Errorf("types %d and %d have one shape", j, i)
		}
		seen[p.Shape()] = i
	}
	type plain struct {
		N           int `json:"n"`
		Left, Right *plain
		Memo        string `cache:"-"`
	}
	if planFor[plain]().Shape() != planFor[node]().Shape() || planFor[plain]().ShapeWithTags() == planFor[node]().ShapeWithTags() {
		t.Error("the shape depends on a type's name, or tags count in the wrong one")
	}
}

// door has the methods of a lock, and is data.
type door struct {
	Locked bool
	Keys   []string
}

func (d *door) Lock()   { d.Locked = true }
func (d *door) Unlock() { d.Locked = false }

type spinLock struct{ state int32 }

func (l *spinLock) Lock()   { l.state = 1 }
func (l *spinLock) Unlock() { l.state = 0 }

func TestMethodsNamedLockDoNotMakeDataALock(t *testing.T) {
	loaded := box[*door]{&door{true, []string{"a"}}}
	for _, got := range []box[*door]{copyOf(loaded), roundTrip(t, loaded)} {
		if got.V == loaded.V || !reflect.DeepEqual(got, loaded) {
			t.Errorf("got %+v, want an equal door that is not the same one", got.V)
		}
	}
	type byPointer struct {
		*sync.Mutex
		N int
	}
	type locked struct{ sync.Mutex }
	type byOwner struct {
		*locked
		N int
	}
	type byInterface struct {
		sync.Locker
		N int
	}
	for i, u := range []*value.Unstorable{
		refusal(box[*box[spinLock]]{new(box[spinLock])}), refusal(box[*byPointer]{new(byPointer)}),
		refusal(box[*byOwner]{new(byOwner)}), refusal(box[*byInterface]{new(byInterface)}), refusal(box[*box[atomic.Int64]]{new(box[atomic.Int64])}),
	} {
		if u == nil || u.Path != "V" {
			t.Errorf("lock %d gives %v, want what it guards to stay unread", i, u)
		}
	}
}

func TestContentOfAnAnyIsCopiedAsAFieldWouldBe(t *testing.T) {
	type hooked struct {
		Rights []string
		OnSave func()
	}
	loaded := []any{&hooked{Rights: []string{"read"}}, hooked{[]string{xs(1000)}, func() {}}, reflect.TypeFor[hooked](), &guarded{}, io.EOF}
	got := copyOf(loaded)
	got[0].(*hooked).Rights[0], got[1].(hooked).Rights[0] = "delete", "delete"
	if loaded[0].(*hooked).Rights[0] == "delete" || loaded[1].(hooked).Rights[0] == "delete" || got[1].(hooked).OnSave == nil {
		t.Error("the copy shares a list with the original, or lacks the function")
	}
	if !slices.Equal(got[2:], loaded[2:]) {
		t.Error("a type, a struct with a lock or an error was copied")
	}
	if size := sizeOf(&loaded); size < 1000 {
		t.Errorf("what is copied is estimated at %d bytes", size)
	}
}
