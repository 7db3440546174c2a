package value

import (
	"reflect"
	"testing"
	"time"
)

// inAnotherProcess decodes with none of the zones that the writer knows.
func inAnotherProcess(t *testing.T, v time.Time, local *time.Location) (got time.Time) {
	t.Helper()
	p := PlanOf(reflect.TypeFor[time.Time]())
	data, err := p.Encode(nil, &v)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%v takes %d bytes", v.Location(), len(data))
	zoneByRules.Clear()
	defer setLocal(local)()
	if err := p.Decode(data, &got); err != nil {
		t.Fatal(err)
	}
	return got
}

func setLocal(zone *time.Location) (restore func()) {
	before := time.Local
	time.Local = zone
	return func() { time.Local = before }
}

func load(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func TestZoneKeepsItsNameAndRules(t *testing.T) {
	zones := []*time.Location{time.FixedZone("", -3600), time.FixedZone("odd", 1234), time.Local}
	for _, name := range []string{"America/New_York", "Europe/Berlin", "Europe/Dublin", "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Kolkata", "Etc/GMT+5"} {
		zones = append(zones, load(t, name))
	}
	for _, zone := range zones {
		want := time.Date(1880, 1, 1, 12, 0, 0, 0, zone)
		got := inAnotherProcess(t, want, kathmandu)
		if got.Location().String() != zone.String() || (zone != time.Local && !reflect.DeepEqual(got, want)) {
			t.Errorf("%v came back as %v, or with other rules", zone, got.Location())
		}
		for days := 0; days < 250*365; days += 37 {
			if g, w := got.AddDate(0, 0, days), want.AddDate(0, 0, days); g.String() != w.String() || g.IsDST() != w.IsDST() {
				t.Fatalf("%v: got %v, want %v", zone, g, w)
			}
		}
	}
}

var kathmandu = time.FixedZone("Local", 20700)

func TestLocalIsTheReadersOnlyIfThatHasTheSameRules(t *testing.T) {
	defer setLocal(load(t, "Europe/Berlin"))()
	want, same := time.Unix(1_800_000_000, 0), load(t, "Europe/Berlin")
	if got := inAnotherProcess(t, want, same); got.Location() != same {
		t.Errorf("the zone is %v, and not the reader's Local", got.Location())
	}
	if got := inAnotherProcess(t, want, time.UTC); got.AddDate(0, 6, 0).String() != want.AddDate(0, 6, 0).String() {
		t.Errorf("a reader in UTC got %v, want %v", got, want)
	}
}
