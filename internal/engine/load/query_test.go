package load

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/keys"
)

func TestKeyWithTwoFlightsDoesNotHideARowUnderAnEqualKey(t *testing.T) {
	format, err := keys.NewFormat(reflect.TypeFor[time.Time]())
	if err != nil {
		t.Fatal(err)
	}
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.FixedZone("zone", 3600)) }
	twice := day(1)
	var flights []*Flight
	for _, key := range []time.Time{twice, twice, day(2), day(3)} {
		id, err := format.Identity(&key)
		if err != nil {
			t.Fatal(err)
		}
		flights = append(flights, &Flight{miss: Miss{Key: &key, ID: id, Text: format.Text(id.ID)}})
	}
	r := Runner{cfg: Config{Keys: format, Normalize: func(key any) any { return key }}}
	got, err := r.match(flights, []Row{{&twice, "first"}, {new(day(2)), "second"}})
	if want := []any{"first", "first", "second", nil}; !slices.Equal(got, want) || err != nil {
		t.Errorf("the answers are %v, want %v", got, want)
	}
}
