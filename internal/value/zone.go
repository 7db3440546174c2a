package value

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A zone is stored with its rules, once in each value. Its name would not do: time.Local and
// fixed zones have none to look up, and the reader may have other zone files, or none.
const (
	zoneNil = iota
	zoneUTC
	zoneLocal  // Rules follow. It is the reader's time.Local too, if that has the same.
	zoneOther  // Rules follow.
	zoneRepeat // Plus the number of an earlier zone in the value.

	maxRepeatable = 1024
	week          = 7 * 24 * 60 * 60
)

type writtenZone struct {
	tag   uint64
	rules string
}

// memo is a concurrent map that forgets everything when it gets large.
type memo struct {
	sync.Map
	stores atomic.Uint32
}

func (m *memo) remember(key, value any) {
	if m.stores.Add(1)%1024 == 0 {
		m.Clear()
	}
	m.Store(key, value)
}

var (
	rulesByZone memo // From *time.Location to string.
	zoneByRules memo // The reverse, so that all values share one copy of a zone.
	latestZones memo // From a name and an offset to the *time.Location that was measured last.
)

func (e *encoder) zone(zone *time.Location) *Unstorable {
	written := writtenZone{tag: zoneOther}
	switch zone {
	case nil:
		e.uint(zoneNil)
		return nil
	case time.UTC:
		e.uint(zoneUTC)
		return nil
	case time.Local:
		written.tag = zoneLocal
	}
	if written.rules = rulesOf(zone); written.rules == "" {
		return &Unstorable{Reason: "has a time zone whose rules cannot be read"}
	}
	if number := slices.Index(e.zones, written); number >= 0 {
		e.uint(zoneRepeat + uint64(number))
		return nil
	}
	if len(e.zones) < maxRepeatable {
		e.zones = append(e.zones, written)
	}
	e.uint(written.tag)
	e.out = appendText(e.out, written.rules)
	return nil
}

func (d *decoder) zone() (zone *time.Location) {
	tag := d.uint()
	switch {
	case tag == zoneNil:
		return nil
	case tag == zoneUTC:
		return time.UTC
	case tag >= zoneRepeat:
		if d.require(tag-zoneRepeat < uint64(len(d.zones))) {
			return d.zones[tag-zoneRepeat]
		}
		return nil
	}
	rules := d.bytes(d.uint())
	if tag == zoneLocal && string(rules) == rulesOf(time.Local) {
		zone = time.Local
	} else if known, ok := zoneByRules.Load(string(rules)); ok {
		zone = known.(*time.Location)
	} else if zone = zoneFrom(rules); d.require(zone != nil) {
		zoneByRules.remember(string(rules), zone)
	}
	d.zones = append(d.zones, zone)
	return zone
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// transition is a moment from which a zone has another offset.
type transition struct {
	when  int64
	state uint64 // The index of the offset, above the two flags that zone files have.
}

// rulesOf returns the encoding of a zone. Package time does not export the rules, so it reads
// them by reflection, and returns "" if they are not where they have always been.
func rulesOf(zone *time.Location) (rules string) {
	if known, ok := rulesByZone.Load(zone); ok {
		return known.(string)
	}
	defer func() { _ = recover() }()
	b := appendText(nil, zone.String()) // This also makes package time load time.Local.
	v := reflect.ValueOf(zone).Elem()
	b = appendText(b, v.FieldByName("extend").String())
	offsets, changes := v.FieldByName("zone"), v.FieldByName("tx")
	b = binary.AppendUvarint(b, uint64(offsets.Len()))
	for _, o := range offsets.Seq2() {
		b = appendText(b, o.FieldByName("name").String())
		b = binary.AppendVarint(b, o.FieldByName("offset").Int())
		b = binary.AppendUvarint(b, bit(o.FieldByName("isDST").Bool()))
	}
	// Most transitions are the one before the last, a whole number of weeks later.
	var before, last transition
	for _, c := range changes.Seq2() {
		t := transition{c.FieldByName("when").Int(), c.FieldByName("index").Uint()<<2 | bit(c.FieldByName("isstd").Bool())<<1 | bit(c.FieldByName("isutc").Bool())}
		if gap := t.when - before.when; t.state == before.state && gap > 0 && gap%week == 0 {
			b = binary.AppendUvarint(b, uint64(gap/week))
		} else {
			b = binary.AppendVarint(binary.AppendUvarint(append(b, 0), t.state), gap)
		}
		before, last = last, t
	}
	rules = string(b)
	rulesByZone.remember(zone, rules)
	if _, known := zoneByRules.Load(rules); !known && zone != time.Local {
		zoneByRules.remember(rules, zone) // So == holds for a time that comes back to this process.
	}
	return rules
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// zoneFrom is the reverse of rulesOf, or returns nil. It writes a zone file (RFC 9636) for
// package time to check and load.
func zoneFrom(rules []byte) *time.Location {
	d := decoder{in: rules}
	name, extend, count := string(d.bytes(d.uint())), d.bytes(d.uint()), d.uint()
	var offsets, names, times, indexes, standard, universal []byte
	for i := uint64(0); i < count && !d.failed; i++ {
		abbreviation, offset, daylight := string(d.bytes(d.uint())), unzigzag(d.uint()), d.uint()
		if count == 1 && abbreviation == name && len(extend) == 0 && !d.failed {
			return time.FixedZone(name, int(offset))
		}
		start := bytes.Index(names, []byte(abbreviation+"\x00"))
		if start < 0 {
			start, names = len(names), append(names, abbreviation+"\x00"...)
		}
		d.require(start < 256 && len(names) < 512 && count <= 256)
		offsets = append(binary.BigEndian.AppendUint32(offsets, uint32(offset)), byte(daylight), byte(start))
	}
	if count == 0 { // As time.Local is on a machine that is set to UTC.
		offsets, names = make([]byte, 6), []byte("UTC\x00")
	}
	for before, last := (transition{}), (transition{}); d.read < len(d.in); before, last = last, before {
		if weeks := d.uint(); weeks > 0 {
			before.when += int64(weeks) * week
		} else {
			before.state = d.uint()
			before.when += unzigzag(d.uint())
		}
		times = binary.BigEndian.AppendUint64(times, uint64(before.when))
		indexes = append(indexes, byte(before.state>>2))
		standard, universal = append(standard, byte(before.state>>1&1)), append(universal, byte(before.state&1))
	}
	// The file has an empty part in version 1, and then the real one.
	head := append([]byte("TZif2"), make([]byte, 15)...)
	file := slices.Concat(head, make([]byte, 24), head)
	for _, n := range []int{len(universal), len(standard), 0, len(indexes), len(offsets) / 6, len(names)} {
		file = binary.BigEndian.AppendUint32(file, uint32(n))
	}
	file = slices.Concat(file, times, indexes, offsets, names, standard, universal, []byte("\n"), extend, []byte("\n"))
	zone, err := time.LoadLocationFromTZData(name, file)
	if err != nil || d.failed {
		return nil
	}
	return zone
}
