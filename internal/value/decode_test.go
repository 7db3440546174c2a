package value_test

import (
	"bytes"
	"encoding/binary"
	"math/big"
	"net/netip"
	"runtime"
	"testing"
	"time"
	"unique"
)

type everything struct {
	Bool   bool
	Small  int8
	Float  float64
	Text   string
	Bytes  []byte
	Array  [2]uint16
	At     []time.Time
	Zone   *time.Location
	Addr   netip.Addr
	Handle unique.Handle[string]
	Big    *big.Int
	Any    any
	Keys   map[any]struct{}
	Empty  []struct{}
	Nodes  []*node
	Nested []everything
	Err    error
	Func   func()
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func FuzzDecode(f *testing.F) {
	p, shared := planFor[everything](), chain(2)
	for _, v := range []everything{{}, {
		true, -1, 1.5, "text", []byte{1}, [2]uint16{1, 300}, []time.Time{noon, noon.Local(), noon.In(kolkata), noon}, kolkata, netip.IPv6Loopback(), unique.Make("h"),
		big.NewInt(1), map[string]any{"a": []any{1, "x", []string{"y"}}}, map[any]struct{}{1: {}, "k": {}}, make([]struct{}, 2), []*node{shared, shared}, make([]everything, 1), nil, nil,
	}} {
		data, err := p.Encode(nil, &v)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
		for i := 0; i < len(data); i += 1 + i/100 {
			damaged := bytes.Clone(data)
			damaged[i] += byte(1 + i%3*63)
			f.Add(damaged)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var v, again everything
		var err error
		if got := allocatedBy(func() { err = p.Decode(data, &v) }); got > 256<<10+512*uint64(len(data)) {
			t.Fatalf("decoding %d bytes allocated %d", len(data), got)
		}
		if err != nil {
			return
		}
		copied := copyOf(v)
		p.Size(&copied)
		first, err := p.Encode(nil, &copied)
		if err != nil {
			return // Damage can make a key that no encoder writes, such as a pointer.
		}
		if err := p.Decode(first, &again); err != nil || p.Compare(&v, &again) != nil {
			t.Fatalf("what was decoded does not survive a round trip: %v", err)
		}
	})
}

func TestNestedLengthsCannotClaimTheSameInputAgain(t *testing.T) {
	type tree []tree
	var body []byte
	for range 5000 {
		body = binary.AppendUvarint(body, 5000)
	}
	data := append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
	var v tree
	var err error
	if got := allocatedBy(func() { err = planFor[tree]().Decode(data, &v) }); err == nil || v != nil || got > 64*uint64(len(data)) {
		t.Errorf("decoding %d bytes allocated %d, and the error is %v", len(data), got, err)
	}
}
