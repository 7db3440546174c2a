package load

import (
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/keys"
)

func TestKeyWithTwoFlightsDoesNotHideARowUnderAnEqualKey(t *testing.T) {
	format, err := keys.NewFormat[time.Time]()
	if err != nil {
		t.Fatal(err)
	}
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.FixedZone("zone", 3600)) }
	twice := day(1)
	var flights []*Flight[time.Time, string]
	for _, key := range []time.Time{twice, twice, day(2), day(3)} {
		id, err := format.Identity(key)
		if err != nil {
			t.Fatal(err)
		}
		flights = append(flights, &Flight[time.Time, string]{miss: Miss[time.Time, string]{Key: key, ID: id}})
	}
	r := Runner[time.Time, string]{cfg: Config[time.Time, string]{Keys: format}}
	got := r.match(flights, map[time.Time]string{twice: "first", day(2): "second"})
	if want := []answer[string]{{"first", true}, {"first", true}, {"second", true}, {}}; !slices.Equal(got, want) {
		t.Errorf("the answers are %v, want %v", got, want)
	}
}
