package keys_test

import (
	"database/sql"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/testing/pgtype"
)

// declared has no type that merges spellings on purpose, so == says which keys differ.
var declared = []any{
	"", secret(""), 0, int8(0), uint16(0), false, [2]byte{}, [16]byte{}, uuid{}, traceID{}, time.Time{}, netip.Addr{},
	pgtype.UUID{}, pgtype.Text{}, pgtype.Int8{}, pgtype.Date{}, sql.NullString{}, sql.Null[sql.NullString]{},
	sql.Null[[2]string]{}, sql.Null[joined]{}, sql.Null[struct{}]{},
	tenantUUID{}, nested{}, tenantTime{}, endpoint{}, anything{}, atTime{},
	sometimes{}, joined{}, joinedAround{}, runTogether{}, digits{}, page{}, quoted{}, union{},
}

// generator draws from few values, so that keys often nearly collide.
type generator struct {
	*rand.Rand
	buffers [][]byte // The memory of every string that it has made.
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) keyType(depth int) reflect.Type {
	switch n := g.IntN(4); {
	case depth == 0 || n == 0:
		return reflect.TypeOf(pick(g, declared...))
	case n == 1:
		return reflect.ArrayOf(g.IntN(3), g.keyType(depth-1))
	default:
		fields := make([]reflect.StructField, 1+g.IntN(3))
		for i := range fields {
			fields[i] = reflect.StructField{Name: "F" + strconv.Itoa(i), Type: g.keyType(depth - 1)}
			if g.IntN(2) == 0 {
				fields[i].Name, fields[i].PkgPath = "f"+strconv.Itoa(i), "keys_test"
			}
		}
		return reflect.StructOf(fields)
	}
}

func (g *generator) text() string {
	var b []byte
	for range g.IntN(3) {
		b = append(b, pick(g, ":", ":", "%", "%3A", "%null", "=", "1", "a", "-", "/", "-1/", "\\", "\xff", "slug")...)
	}
	g.buffers = append(g.buffers, b)
	return unsafe.String(unsafe.SliceData(b), len(b))
}

func (g *generator) fill(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(pick(g, time.Time{}, noon, noon.Add(1))))
	case v.Type() == reflect.TypeFor[netip.Addr]():
		v.Set(reflect.ValueOf(pick(g, netip.Addr{}, netip.IPv4Unspecified(), netip.IPv6Loopback())))
	case v.CanInt():
		v.SetInt(pick[int64](g, 0, 1, -1, 11))
	case v.CanUint():
		v.SetUint(pick[uint64](g, 0, 1, 11))
	case v.Kind() == reflect.Bool:
		v.SetBool(pick(g, false, true))
	case v.Kind() == reflect.String:
		v.SetString(g.text())
	case v.Kind() == reflect.Interface:
		v.Set(reflect.ValueOf(pick[any](g, 1, uint(1), g.text(), pairOf(g.text(), g.text()))))
	case v.Kind() == reflect.Array && v.Len() == 16:
		g.fill(v.Index(15))
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			g.fill(v.Index(i))
		}
	default:
		for i := range v.NumField() {
			g.fill(keys.MemberAt(v, i))
		}
	}
}

func TestRandomKeysShareAnEntryExactlyWhenTheyAreEqual(t *testing.T) {
	for i, key := range declared {
		checkRandomKeys(t, uint64(i), reflect.TypeOf(key), 2000)
	}
	for seed := range uint64(150) {
		g := generator{Rand: rand.New(rand.NewPCG(seed, 1))}
		checkRandomKeys(t, seed, g.keyType(2), 200)
	}
}

func checkRandomKeys(t *testing.T, seed uint64, typ reflect.Type, count int) {
	t.Helper()
	format, err := keys.NewFormat(typ)
	if err != nil {
		t.Fatalf("seed %d: %v", seed, err)
	}
	type entry struct {
		text    string
		variant uint64
	}
	entryOf := func(key reflect.Value) entry {
		id, err := format.Identity(key.Addr().Interface())
		if err != nil {
			t.Fatalf("seed %d: %#v: %v", seed, key, err)
		}
		variant, _ := format.StoredVariant(key.Addr().Interface())
		text := format.Text(id.ID)
		if parsed, ok := format.Parse(text); !ok || parsed != id.ID {
			t.Fatalf("seed %d: an invalidation of %q would not find %#v", seed, text, key)
		}
		if parsed := format.Key(text); parsed != nil { // It may be another key of that text, but then its variant differs.
			if other, _ := format.StoredVariant(parsed); other == variant && !reflect.DeepEqual(parsed, key.Addr().Interface()) {
				if again, _ := format.Identity(parsed); again != id {
					t.Fatalf("seed %d: the text of %#v is read as %#v", seed, key, parsed)
				}
			}
		}
		return entry{text, variant}
	}
	// The twins make equal keys in different memory.
	g, twin := generator{Rand: rand.New(rand.NewPCG(seed, 2))}, generator{Rand: rand.New(rand.NewPCG(seed, 2))}
	owners := map[entry]any{}
	for range count {
		key, equal := reflect.New(typ).Elem(), reflect.New(typ).Elem()
		g.fill(key)
		twin.fill(equal)
		e := entryOf(key)
		if other, ok := owners[e]; ok && other != key.Interface() {
			t.Fatalf("seed %d: %#v and %#v are both %v", seed, key, other, e)
		}
		owners[e] = key.Interface()

		owned := reflect.ValueOf(format.Clone(equal.Addr().Interface())).Elem()
		for _, b := range twin.buffers {
			clear(b)
		}
		twin.buffers = nil
		if !owned.Equal(key) || entryOf(owned) != e {
			t.Fatalf("seed %d: the owned copy of %#v is %#v, with %v for %v", seed, key, owned, entryOf(owned), e)
		}
	}
}

func FuzzStructKeysParseAndStayApart(f *testing.F) {
	f.Add("a:b", "c", true, "a", "b:c", true)
	f.Add("%3A", "%null", true, ":", "", false)
	f.Add("\xff", "", false, "\xff", "", false)
	f.Fuzz(func(t *testing.T, a1, a2 string, aValid bool, b1, b2 string, bValid bool) {
		format := newFormat[two[string, sql.NullString]](t)
		a, b := pairOf(a1, sql.NullString{String: a2, Valid: aValid}), pairOf(b1, sql.NullString{String: b2, Valid: bValid})
		idA, errA := format.ID(a)
		idB, errB := format.ID(b)
		if errA != nil || errB != nil {
			t.Skip("too long")
		}
		if parsed, ok := format.Parse(format.Text(idA)); !ok || parsed != idA || (idA == idB) != (a == b) {
			t.Errorf("%#v is %v and parses as %v, and %#v is %v", a, idA, parsed, b, idB)
		}
	})
}
