package check_test

import (
	"io"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/check"
)

func TestErrorHasALineWithTheFullPathOfEachBadField(t *testing.T) {
	var inner, outer check.Fields
	outer.Nest("L1", inner.Err("l1: Config"))
	if err := outer.Err("tiered: Config"); err != nil {
		t.Fatalf("no field is bad, but the error is %q", err)
	}
	check.NotNegative(&inner, "MaxBytes", 0)
	check.NotNegative(&inner, "TTL", -time.Second)
	outer.Nest("L1", inner.Err("l1: Config"))
	outer.Nest("L2", io.EOF)
	const want = "tiered: Config.L1.TTL is -1s, want 0 or more\ntiered: Config.L2 is unusable: EOF"
	if err := outer.Err("tiered: Config"); err == nil || err.Error() != want {
		t.Errorf("error is %q, want %q", err, want)
	}
}
