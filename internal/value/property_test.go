package value_test

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/value"
)

// maker fills in a variable. The same seed gives an equal value that shares no memory.
type maker struct {
	typ  reflect.Type
	fill func(r *rand.Rand, v reflect.Value)
}

func leaf[T any](pick func(r *rand.Rand) T) maker {
	return maker{reflect.TypeFor[T](), func(r *rand.Rand, v reflect.Value) {
		picked := pick(r)
		v.Set(reflect.ValueOf(&picked).Elem())
	}}
}

func number(r *rand.Rand) uint64 { return r.Uint64() >> r.IntN(65) * (1 - 2*r.Uint64N(2)) }

func text(r *rand.Rand) string {
	b := make([]byte, r.IntN(6))
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return string(b)
}

func moment(r *rand.Rand) time.Time {
	zones := []*time.Location{time.UTC, time.Local, newYork, kolkata}
	return time.Unix(r.Int64N(1<<36)-1<<35, r.Int64N(1e9)).In(zones[r.IntN(len(zones))])
}

func dynamic(r *rand.Rand) any {
	switch r.IntN(8) {
	case 0:
		return []any{dynamic(r), dynamic(r)}
	case 1:
		return map[string]any{"a": dynamic(r), "b" + text(r): dynamic(r)}
	}
	all := []any{nil, true, int(number(r)), int64(number(r)), uint8(number(r)), r.Float64(), text(r), []byte(text(r)), []string{text(r)}, []int(nil), moment(r), new(text(r))}
	return all[r.IntN(len(all))]
}

var keyLeaves = []maker{
	leaf(func(r *rand.Rand) bool { return r.IntN(2) == 0 }),
	leaf(func(r *rand.Rand) int { return int(number(r)) }),
	leaf(func(r *rand.Rand) int8 { return int8(number(r)) }),
	leaf(func(r *rand.Rand) int16 { return int16(number(r)) }),
	leaf(func(r *rand.Rand) int32 { return int32(number(r)) }),
	leaf(func(r *rand.Rand) uint8 { return uint8(number(r)) }),
	leaf(func(r *rand.Rand) uint16 { return uint16(number(r)) }),
	leaf(number),
	leaf(func(r *rand.Rand) float32 { return float32(r.NormFloat64()) }),
	leaf(func(r *rand.Rand) complex128 { return complex(r.NormFloat64(), math.Inf(-1)) }),
	leaf(func(*rand.Rand) struct{} { return struct{}{} }),
	leaf(func(r *rand.Rand) netip.Addr { return netip.AddrFrom16([16]byte{byte(number(r))}).WithZone(text(r)) }),
	leaf(func(r *rand.Rand) [2]string { return [2]string{text(r), text(r)} }),
	leaf(func(r *rand.Rand) any { return []any{nil, text(r), number(r)}[r.IntN(3)] }),
	leaf(text), leaf(moment),
}

var leaves = append([]maker{
	leaf(dynamic),
	leaf(func(r *rand.Rand) day { return day(moment(r)) }),
	leaf(func(r *rand.Rand) *big.Rat { return big.NewRat(int64(number(r)), 7) }),
	leaf(func(*rand.Rand) func() { return nil }),
}, keyLeaves...)

func randomType(r *rand.Rand, depth int) maker {
	if depth == 0 {
		return leaves[r.IntN(len(leaves))]
	}
	elem := randomType(r, r.IntN(depth))
	fillEach := func(r *rand.Rand, v reflect.Value) {
		for i := range v.Len() {
			elem.fill(r, v.Index(i))
		}
	}
	orNil := func(t reflect.Type, fill func(*rand.Rand, reflect.Value)) maker {
		return maker{t, func(r *rand.Rand, v reflect.Value) {
			if r.IntN(5) > 0 {
				fill(r, v)
			}
		}}
	}
	switch r.IntN(7) {
	case 0:
		return maker{reflect.ArrayOf(r.IntN(3), elem.typ), fillEach}
	case 1:
		return orNil(reflect.PointerTo(elem.typ), func(r *rand.Rand, v reflect.Value) {
			v.Set(reflect.New(elem.typ))
			elem.fill(r, v.Elem())
		})
	case 2:
		return orNil(reflect.SliceOf(elem.typ), func(r *rand.Rand, v reflect.Value) {
			v.Set(reflect.MakeSlice(v.Type(), r.IntN(4), 5))
			fillEach(r, v)
		})
	case 3:
		key := keyLeaves[r.IntN(len(keyLeaves))]
		return orNil(reflect.MapOf(key.typ, elem.typ), func(r *rand.Rand, v reflect.Value) {
			v.Set(reflect.MakeMap(v.Type()))
			for range r.IntN(12) {
				v.SetMapIndex(key.make(r).Elem(), elem.make(r).Elem())
			}
		})
	}
	return randomStruct(r, elem, randomType(r, depth-1), randomType(r, depth-1))
}

func randomStruct(r *rand.Rand, parts ...maker) maker {
	fields := make([]reflect.StructField, len(parts))
	for i, part := range parts {
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: part.typ, Tag: `json:"-"`}
		if r.IntN(3) == 0 {
			fields[i].Name, fields[i].PkgPath = fmt.Sprint("f", i), "generated"
		}
	}
	return maker{reflect.StructOf(fields), func(r *rand.Rand, v reflect.Value) {
		for i, part := range parts {
			part.fill(r, reflect.NewAt(part.typ, v.Field(i).Addr().UnsafePointer()).Elem())
		}
	}}
}

func (m maker) make(r *rand.Rand) reflect.Value {
	v := reflect.New(m.typ)
	m.fill(r, v.Elem())
	return v
}

// mutableMemory adds the addresses through which a holder of v could change it.
func mutableMemory(t *testing.T, v reflect.Value, found map[uintptr]bool, clipped bool) {
	t.Helper()
	visit := func(part reflect.Value) { mutableMemory(t, part, found, clipped) }
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() || v.Type() == reflect.TypeFor[*time.Location]() {
			return
		}
		if v.Kind() == reflect.Pointer && v.Type().Elem().Size() > 0 {
			found[v.Pointer()] = true
		}
		visit(v.Elem())
	case reflect.Struct:
		for i := 0; i < v.NumField() && v.Type() != reflect.TypeFor[netip.Addr](); i++ {
			visit(v.Field(i))
		}
	case reflect.Map:
		if !v.IsNil() {
			found[v.Pointer()] = true
		}
		for _, elem := range v.Seq2() {
			visit(elem)
		}
	case reflect.Slice, reflect.Array:
		if v.Kind() == reflect.Slice && v.Cap() > 0 && v.Type().Elem().Size() > 0 {
			found[v.Pointer()] = true
		}
		if clipped && v.Cap() > v.Len() {
			t.Errorf("a %v has spare capacity", v.Type())
		}
		for _, elem := range v.Seq2() {
			visit(elem)
		}
	default:
	}
}

func TestGeneratedValues(t *testing.T) {
	for seed := range uint64(1500) {
		m := randomType(rand.New(rand.NewPCG(seed, 0)), 4)
		p := value.PlanOf(m.typ)
		for n := range uint64(3) {
			original, twin := m.make(rand.New(rand.NewPCG(seed, n))), m.make(rand.New(rand.NewPCG(seed, n)))
			data, err := p.Encode(nil, original.Interface())
			if err != nil {
				t.Fatalf("seed %d: Encode: %v", seed, err)
			}
			if again, _ := p.Encode(nil, twin.Interface()); !bytes.Equal(data, again) {
				t.Fatalf("seed %d: equal values of %v give different bytes", seed, m.typ)
			}
			decoded, copied := m.make(rand.New(rand.NewPCG(seed, 9))), reflect.New(m.typ)
			if err := p.Decode(data, decoded.Interface()); err != nil {
				t.Fatalf("seed %d: Decode: %v", seed, err)
			}
			clear(data)
			p.Copy(copied.Interface(), original.Interface())
			theirs := map[uintptr]bool{}
			mutableMemory(t, original.Elem(), theirs, false)
			if len(theirs) > 0 && !p.NeedsCopy() {
				t.Fatalf("seed %d: NeedsCopy is false for %v", seed, m.typ)
			}
			for how, got := range map[string]reflect.Value{"Decode": decoded, "Copy": copied} {
				if !reflect.DeepEqual(got.Interface(), twin.Interface()) || p.Compare(got.Interface(), twin.Interface()) != nil {
					t.Fatalf("seed %d: %s gave %#v, want %#v", seed, how, got.Elem(), twin.Elem())
				}
				ours := map[uintptr]bool{}
				mutableMemory(t, got.Elem(), ours, true)
				for address := range ours {
					if theirs[address] {
						t.Fatalf("seed %d: %s of %v shares memory", seed, how, m.typ)
					}
				}
				if len(ours) > 0 && p.Size(got.Interface()) == 0 {
					t.Fatalf("seed %d: Size is 0 for %#v", seed, got.Elem())
				}
			}
		}
	}
}
