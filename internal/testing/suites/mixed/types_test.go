//go:build release

package mixed_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

func (f *fleet) startKind(r release, kind string) *process {
	f.options.Kind = kind
	return f.start(r)
}

func TestEarlierEntryThatLacksAFieldIsAMiss(t *testing.T) {
	const before, after = `{"Status":"paid","Cents":350}`, `{"Status":"paid","Cents":350,"Refunded":true}`
	f := newFleet(t)
	f.put("1:red", after)
	f.startKind(earlier, "text to struct").want("1:red", before, fromLoader)
	f.startKind(current, "text to larger struct").want("1:red", after, fromLoader)
	f.startKind(earlier, "text to struct").want("1:red", before, fromRedis)
}

func TestKeyWhoseTextLeavesAFieldOutGetsItsOwnValueAndEveryInvalidation(t *testing.T) {
	const kind, first, second = "lossy text to string", "1/7:red", "2/7:red"
	f := newFleet(t)
	f.put(first, `"first"`)
	f.put(second, oldValue)
	e, c := f.startKind(earlier, kind), f.startKind(current, kind)
	e.want(first, `"first"`, fromLoader)
	c.want(second, oldValue, fromLoader)

	f.put(second, newValue)
	e.do(protocol.Invalidate, second)
	c.await(second, newValue)
	f.put(first, newValue)
	c.do(protocol.Invalidate, first)
	e.await(first, newValue)
}
