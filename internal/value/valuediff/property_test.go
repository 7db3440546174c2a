package valuediff_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net"
	"reflect"
	"testing"
	"time"
)

// sample is a value that is known, from how it was made, to be changed by JSON or not.
type sample struct {
	value   reflect.Value
	changed bool
	empty   bool // It is as good as the zero value, so a skipped field loses nothing.
	null    bool // It is written as null, so a pointer to it comes back nil.
}

// generator makes samples of one type.
type generator func() sample

func oneOf[T any](r *rand.Rand, null bool, kept []T, changed ...T) generator {
	return func() sample {
		switch n := r.IntN(8); {
		case n == 0 && len(changed) > 0:
			return sample{value: reflect.ValueOf(&changed[r.IntN(len(changed))]).Elem(), changed: true}
		case n > 2 && len(kept) > 0:
			return sample{value: reflect.ValueOf(&kept[r.IntN(len(kept))]).Elem()}
		}
		return sample{value: reflect.ValueOf(new(T)).Elem(), empty: true, null: null}
	}
}

func randomLeaf(r *rand.Rand) generator {
	now := time.Now()
	leaves := []generator{
		oneOf(r, false, []int64{1, 1<<60 + 1}),
		oneOf(r, false, []float32{0.1, 1e30}),
		oneOf(r, false, []string{"café", "<\x00>"}, "caf\xe9"),
		oneOf(r, true, [][]byte{{0xe9}}),
		oneOf[any](r, true, []any{1.5, "x", []any{true}}, 1, int64(1<<60+1), now, []byte{1}, Left{}, map[string]any{"k": "\xe9"}),
		oneOf(r, false, []time.Time{now, now.In(time.FixedZone("", -7200))}),
		oneOf(r, false, nil, day(now)),
		oneOf(r, false, []reading{{Time: now}}, reading{now, 1}, reading{Celsius: 1}),
		oneOf(r, false, []account{{ID: 1}}, account{1, secret}),
		oneOf(r, false, []Decimal{{150, -2}, {1000, -1}}),
		oneOf(r, false, []sql.NullString{{String: "x", Valid: true}}, sql.NullString{String: "\xe9", Valid: true}),
		oneOf(r, true, []*big.Rat{big.NewRat(2, 6)}),
		oneOf(r, false, []net.IP{{192, 0, 2, 1}}),
		// A nil one is not among these: it comes back as null, and has a test of its own.
		func() sample { return sample{value: reflect.ValueOf(json.RawMessage(`[ "<" ]`))} },
		oneOf(r, false, nil, hidden[int]{1}),
	}
	return leaves[r.IntN(len(leaves))]
}

func randomGenerator(r *rand.Rand, depth int) generator {
	if depth == 0 {
		return randomLeaf(r)
	}
	inner := randomGenerator(r, r.IntN(depth))
	t := inner().value.Type()
	switch r.IntN(5) {
	case 0:
		return func() sample {
			s, p := inner(), reflect.New(t)
			p.Elem().Set(s.value)
			return sample{value: p, changed: s.changed || s.null, null: s.null}
		}
	case 1:
		return func() sample {
			all := sample{value: reflect.MakeSlice(reflect.SliceOf(t), 0, 0), empty: true}
			for range r.IntN(3) {
				s := inner()
				all = sample{value: reflect.Append(all.value, s.value), changed: all.changed || s.changed}
			}
			return all
		}
	case 2:
		keys := oneOf(r, false, []string{"k"}, "\xe9")
		return func() sample {
			key, s, m := keys(), inner(), reflect.MakeMap(reflect.MapOf(reflect.TypeFor[string](), t))
			m.SetMapIndex(key.value, s.value)
			return sample{value: m, changed: key.changed || s.changed}
		}
	}
	return randomStruct(r, inner, randomGenerator(r, depth-1), randomLeaf(r))
}

func randomStruct(r *rand.Rand, parts ...generator) generator {
	fields, skipped := make([]reflect.StructField, len(parts)), r.IntN(4*len(parts))
	for i, part := range parts {
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: part().value.Type()}
		if i == skipped {
			fields[i].Tag = `json:"-"`
		}
	}
	t := reflect.StructOf(fields)
	return func() sample {
		all := sample{value: reflect.New(t).Elem(), empty: true}
		for i, part := range parts {
			s := part()
			all.value.Field(i).Set(s.value)
			all.changed = all.changed || s.changed || (i == skipped && !s.empty)
			all.empty = all.empty && s.empty
		}
		return all
	}
}

func TestValueIsReportedExactlyWhenJSONChangesIt(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(1000) {
		generate := randomGenerator(rand.New(rand.NewPCG(seed, 0)), 4)
		for range 5 {
			s := generate()
			loaded, decoded := reflect.New(s.value.Type()), reflect.New(s.value.Type())
			loaded.Elem().Set(s.value)
			b, err := json.Marshal(loaded.Interface())
			if err = errors.Join(err, json.Unmarshal(b, decoded.Interface())); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			outcomes[s.changed]++
			if got := between(loaded.Interface(), decoded.Interface()); got.found != s.changed {
				t.Fatalf("seed %d: found is %v at %q for %s of type %v", seed, got.found, got.Path, b, s.value.Type())
			}
		}
	}
	if outcomes[true] < 500 || outcomes[false] < 500 {
		t.Errorf("the outcomes are %v, want many of each", outcomes)
	}
}
