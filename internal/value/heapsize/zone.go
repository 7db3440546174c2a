package heapsize

import (
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// fixedZoneBytes is what time.FixedZone allocates.
const fixedZoneBytes = 16 + 20*int64(unsafe.Sizeof(uintptr(0)))

// latestZones has, for each name in the time zone database, the *time.Location that was seen last.
var latestZones sync.Map

// zone counts a zone that a decoder has made for one value, and not one that the program shares.
func (w *walker) zone(zone *time.Location) int64 {
	if zone == time.Local || zone == time.UTC {
		return 0
	}
	sample := time.Time{}.In(zone)
	if _, end := sample.ZoneBounds(); !end.IsZero() {
		// time.LoadLocation reads the rules anew at each call, so only a zone that comes again is shared.
		if latest, _ := latestZones.Load(zone.String()); latest == zone {
			return 0
		}
		latestZones.Store(zone.String(), zone)
		return w.boxed(reflect.ValueOf(zone).Elem())
	}
	if _, offset := sample.Zone(); zone.String() == "" && offset%3600 == 0 { // Package time keeps these.
		return 0
	}
	return fixedZoneBytes
}
