package value

import (
	"encoding/json"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"sync"
	"time"
)

// dynamicTypes are what an empty interface may hold and still be stored. A type is written as
// its place in this list, so new ones go at the end.
var dynamicTypes = sync.OnceValues(func() ([]*Plan, map[*Plan]uint64) {
	list, numbers := []*Plan{nil}, map[*Plan]uint64{}
	for _, pointer := range []any{
		new(bool), new(string), new(int), new(int8), new(int16), new(int32), new(int64),
		new(uint), new(uint8), new(uint16), new(uint32), new(uint64), new(uintptr),
		new(float32), new(float64), new(complex64), new(complex128), new(struct{}),
		new([]byte), new([16]byte), new([]string), new([]any), new([]int), new([]int64), new([]float64),
		new(map[string]any), new(map[string]string), new(map[any]any), new(map[int]any), new(map[int64]any),
		new(time.Time), new(time.Duration), new(time.Month), new(time.Weekday), new(json.Number), new(json.RawMessage),
		new(*big.Int), new(*big.Rat), new(*big.Float), new(net.IP), new(net.HardwareAddr), new(netip.Addr), new(netip.Prefix),
	} {
		t := reflect.TypeOf(pointer).Elem()
		for _, form := range []reflect.Type{t, reflect.PointerTo(t), reflect.SliceOf(t), reflect.MapOf(reflect.TypeFor[string](), t)} {
			p := PlanOfPart(form)
			if numbers[p] == 0 {
				numbers[p] = uint64(len(list))
			}
			list = append(list, p)
		}
	}
	return list, numbers
})
