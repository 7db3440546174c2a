package keys_test

import (
	"testing"
)

func wantFits[K comparable](t *testing.T, want map[string]bool) {
	t.Helper()
	format, err := newTyped[K]()
	if err != nil {
		t.Fatal(err)
	}
	for text, fits := range want {
		if format.Fits(text) != fits {
			t.Errorf("Fits(%q) = %v for a key of type %T.", text, !fits, *new(K))
		}
	}
}

func TestFitsTellsTextsThatNoKeyHas(t *testing.T) {
	wantFits[int64](t, map[string]bool{"42": true, "-7": true, "%null": true, "042": false, "42.0": false, "": false, "7:42": false})
	wantFits[uint](t, map[string]bool{"0": true, "-1": false})
	wantFits[string](t, map[string]bool{"": true, "7:42": true})
	wantFits[struct {
		Tenant int
		Name   string
	}](t, map[string]bool{"7:a%3Ab": true, "7:": true, "7": false, "a:7": false, "7:a:b": false})
}
