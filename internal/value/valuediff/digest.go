package valuediff

import (
	"encoding/json"
	"hash/maphash"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
)

// maxDigestSteps is more than maxSteps, because a part of a list says nothing about the same
// list in another order.
const maxDigestSteps = 5_000_000

var seed = maphash.MakeSeed()

func hashOf[T comparable](v T) uint64 { return maphash.Comparable(seed, v) }

func hashOfPair(a, b uint64) uint64 { return hashOf([2]uint64{a, b}) }

// digest holds hashes of a value that do not depend on the order of its lists. It looks at
// the parts that a comparer does.
type digest struct {
	whole  uint64
	byPath map[string]uint64 // The sum over the parts at each path, without what is inside them.
	paths  []string          // The keys of byPath, each before those inside it.

	leaveOut []string
	steps    int // How many are left.
	depth    int
	open     map[pointerPair]bool // The pointers that lead to the current place.
	// sealed is above zero inside a map's key or an opaque struct, whose parts have no paths.
	sealed int
}

// digestOf returns the digest of v without the parts at some paths.
func digestOf(v any, leaveOut []string) *digest {
	d := &digest{byPath: map[string]uint64{}, leaveOut: leaveOut, steps: maxDigestSteps, open: map[pointerPair]bool{}}
	d.whole = d.hash(reflect.ValueOf(v).Elem(), "")
	return d
}

func (d *digest) incomplete() bool { return d.steps < 0 }

// hash returns the hash of v, which is addressable, and of all that is inside it.
func (d *digest) hash(v reflect.Value, path string) uint64 {
	d.steps--
	if d.incomplete() || d.depth == maxDepth || (d.sealed == 0 && slices.Contains(d.leaveOut, path)) {
		return 0
	}
	if _, known := d.byPath[path]; !known && d.sealed == 0 {
		d.byPath[path], d.paths = 0, append(d.paths, path)
	}
	d.depth++
	own, inside := d.hashByKind(v, path)
	d.depth--
	if d.sealed == 0 {
		d.byPath[path] += hashOf(own)
	}
	return hashOfPair(own, inside)
}

// hashByKind returns one hash for v itself, and one for the parts inside it.
func (d *digest) hashByKind(v reflect.Value, path string) (own, inside uint64) {
	switch v.Kind() {
	case reflect.Struct:
		return d.hashStruct(v, path)
	case reflect.Pointer:
		pointer := pointerPair{a: v.Pointer(), t: v.Type()}
		if v.IsNil() || d.open[pointer] {
			return hashOf(v.IsNil()), 0
		}
		d.open[pointer] = true
		defer delete(d.open, pointer)
		return 0, d.hash(v.Elem(), path)
	case reflect.Interface:
		if v.IsNil() {
			return 0, 0
		}
		return hashOf(v.Elem().Type()), d.hash(addressable(v.Elem()), path)
	case reflect.Map:
		elements := path + "[]"
		for entry := v.MapRange(); !d.incomplete() && entry.Next(); {
			key := d.hashSealed(addressable(entry.Key()))
			own += key
			inside += hashOfPair(key, d.hash(addressable(entry.Value()), elements))
		}
		return own, inside
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			if text, ok := marshal(v); ok {
				return hashOfJSON(text), 0
			}
			return maphash.Bytes(seed, v.Bytes()), 0
		}
		elements := path + "[]"
		for i := 0; i < v.Len() && !d.incomplete(); i++ {
			inside += d.hash(v.Index(i), elements)
		}
		return hashOf(v.Len()), inside
	case reflect.Float32, reflect.Float64:
		return hashOfFloat(v.Float()), 0
	case reflect.Complex64, reflect.Complex128:
		return hashOfPair(hashOfFloat(real(v.Complex())), hashOfFloat(imag(v.Complex()))), 0
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return hashOf(v.IsNil()), 0
	default:
		return hashOf(v.Interface()), 0
	}
}

func (d *digest) hashSealed(v reflect.Value) uint64 {
	d.sealed++
	defer func() { d.sealed-- }()
	return d.hash(v, "")
}

func (d *digest) hashStruct(v reflect.Value, path string) (own, inside uint64) {
	info := infoOf(v.Type())
	switch {
	case info.isTime:
		t, _ := reflect.TypeAssert[time.Time](v.Convert(timeType))
		return hashOfPair(hashOf(t.Unix()), hashOf(t.Nanosecond())), 0
	case info.opaque:
		if text, ok := marshal(v); ok {
			return hashOfJSON(text), 0
		}
		for _, f := range info.fields {
			own = hashOfPair(own, d.hashSealed(fieldOf(v, f)))
		}
		return own, 0
	case info.hasValid && isSQLNull(v):
		return 1, 0
	}
	for _, f := range info.fields {
		inside = hashOfPair(inside, d.hash(fieldOf(v, f), strings.TrimPrefix(path+"."+f.Name, ".")))
	}
	return 0, inside
}

// hashOfFloat gives every NaN one hash.
func hashOfFloat(f float64) uint64 {
	if math.IsNaN(f) {
		return 0
	}
	return hashOf(f)
}

// hashOfJSON is the same for documents that differ only in the order of elements and members.
func hashOfJSON(text string) uint64 {
	if !strings.HasPrefix(text, "[") && !strings.HasPrefix(text, "{") {
		return hashOf(text)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var tree any
	if decoder.Decode(&tree) != nil {
		return hashOf(text)
	}
	if d := digestOf(&tree, nil); !d.incomplete() {
		return d.whole
	}
	return hashOf(text)
}
