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

const paid, refunded = `{"Status":"paid","Cents":350}`, `{"Status":"paid","Cents":350,"Refunded":true}`

func TestReleasesSettleOnTheEarlierEntryOfAStruct(t *testing.T) {
	const kind = "text to struct"
	f := newFleet(t)
	f.put("1:red", paid)
	f.startKind(current, kind).want("1:red", paid, fromLoader)
	f.startKind(earlier, kind).want("1:red", paid, fromLoader)
	for _, r := range []release{current, earlier, current} {
		f.startKind(r, kind).want("1:red", paid, fromRedis)
	}
}

func TestReleasesSettleOnAStringThatCouldBeJSON(t *testing.T) {
	const number = `"12"`
	f := newFleet(t)
	f.put("1", number)
	f.start(current).want("1", number, fromLoader)
	f.start(earlier).want("1", number, fromLoader)
	for _, r := range []release{current, earlier, current} {
		f.start(r).want("1", number, fromRedis)
	}
}

func TestAbsenceOfAStructIsShared(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.startKind(writer, "text to struct").want("1:red", protocol.Absent, fromLoader)
		f.startKind(reader, "text to struct").want("1:red", protocol.Absent, fromRedis)
	})
}

func TestEarlierEntryThatLacksAFieldIsAMiss(t *testing.T) {
	for name, codec := range map[string]string{"default": "", "own": ", own codec"} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.put("1:red", refunded)
			f.startKind(earlier, "text to struct"+codec).want("1:red", paid, fromLoader)
			f.startKind(current, "text to larger struct"+codec).want("1:red", refunded, fromLoader)
		})
	}
}

func TestEarlierReleaseGivesTheDefaultEncodingToNoOtherCodec(t *testing.T) {
	f := newFleet(t)
	f.put("1:red", paid)
	f.startKind(current, "text to struct").want("1:red", paid, fromLoader)
	f.startKind(earlier, "text to struct, own codec").want("1:red", paid, fromLoader)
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
