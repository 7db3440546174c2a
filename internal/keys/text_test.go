package keys_test

import (
	"database/sql"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/testing/pgtype"
)

type two[A, B comparable] struct {
	a A
	b B
}

func pairOf[A, B comparable](a A, b B) two[A, B] { return two[A, B]{a, b} }

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// The texts in this file are stored in Redis and written by triggers, so none may change.

func TestStructsAndArraysJoinTheirFields(t *testing.T) {
	type day time.Time
	type padded struct {
		A int8
		_ float64
		B [0]*int
		C uint64
	}
	type coupons struct {
		User  int
		Valid bool
	}
	wantText(t, pairOf(42, "alice"), "42:alice")
	wantText(t, pairOf("a:b", "100%\xff\\"), "a%3Ab:100%25\xff\\")
	wantText(t, pairOf("", ""), ":")
	wantText(t, pairOf(pairOf(true, false), [2]int16{-1, 2}), "1:0:-1:2")
	wantText(t, pairOf(secret("plain"), colour(7)), "plain:#7")
	wantText(t, pairOf(1, oneWay{2}), "1:2")
	wantText(t, pairOf(1, page{After: 2, Team: "red"}), "1:2%3Ared")
	wantText(t, pairOf(1, someUUID), "1:"+someUUIDText)
	wantText(t, pairOf(1, noon), "1:2026-03-01T12%3A00%3A00Z")
	wantText(t, pairOf(netip.MustParsePrefix("10.0.0.0/8"), netip.MustParseAddrPort("[::1]:80")), "10.0.0.0/8:[%3A%3A1]%3A80")
	wantText(t, [16]byte(someUUID), someUUIDText)
	wantText(t, [3]byte{0, 0xab, 0xff}, "00abff")
	wantText(t, day(noon), "2026-03-01T12:00:00Z")
	wantText(t, padded{A: -1, C: 2}, "-1:2")
	wantText(t, coupons{5, true}, "5:1")
	wantText(t, struct{ Name string }{"a:b%"}, "a:b%")
	wantText(t, struct{}{}, "")
	wantText(t, true, "1")
	wantText(t, pairOf(1, strings.Repeat("k", keys.MaxLen-2)), "1:"+strings.Repeat("k", keys.MaxLen-2))
	// Two embedded methods hide each other.
	wantText(t, struct {
		uuid
		netip.Addr
	}{someUUID, netip.MustParseAddr("10.0.0.1")}, someUUIDText+":10.0.0.1")
}

func TestANullableHasTheTextOfItsColumn(t *testing.T) {
	wantText(t, pgtype.UUID{Bytes: someUUID, Valid: true}, someUUIDText)
	wantText(t, pgtype.Int8{Int64: -7, Valid: true}, "-7")
	wantText(t, pgtype.Text{String: "a:b", Valid: true}, "a:b")
	wantText(t, pgtype.Date{Time: noon, Valid: true}, "2026-03-01T12%3A00%3A00Z:0")
	wantText(t, pairOf(sql.NullString{String: "%null", Valid: true}, sql.NullString{}), "%25null:%null")
	wantText(t, pgtype.UUID{}, "%null")
	wantText(t, pgtype.Date{}, "%null")
	wantText(t, sql.Null[colour]{}, "%null")
	wantText(t, pgtype.Int8{Int64: 7}, "%null=7")
	wantText(t, sql.Null[sql.NullInt64]{Valid: true}, "%null:1")
}

func TestTypesWithMarshalTextKeepItsText(t *testing.T) {
	wantText(t, someUUID, someUUIDText)
	wantText(t, traceID(someUUID), strings.ReplaceAll(someUUIDText, "-", ""))
	wantText(t, optionalUUID{}, "")
	wantText(t, noon.In(time.FixedZone("", 3600)).Add(1), "2026-03-01T13:00:00.000000001+01:00")
	wantText(t, netip.Addr{}, "")
	wantText(t, netip.MustParseAddr("fe80::1%eth0"), "fe80::1%eth0")
	wantText(t, netip.MustParsePrefix("::/0"), "::/0")
	wantText(t, tenantUUID{1, someUUID}, someUUIDText)
	wantText(t, tenantDay{1, noon}, "1/2026-03-01")
	wantText(t, joined{A: "a:%", B: "b"}, "a:%:b")
}

func invalidity[K comparable](t *testing.T, key K) error {
	t.Helper()
	_, err := newFormat[K](t).ID(key)
	return err
}

func TestAStructIsInvalidIfAFieldIsOrIfItIsTooLong(t *testing.T) {
	for i, err := range []error{
		invalidity(t, pairOf(1, colour(-1))),
		invalidity(t, sql.Null[colour]{V: -1, Valid: true}),
		invalidity(t, pairOf(1, noon.AddDate(9000, 0, 0))),
		invalidity(t, pairOf(1, strings.Repeat(":", keys.MaxLen/2))),
	} {
		if !errors.Is(err, keys.ErrInvalid) {
			t.Errorf("key %d gave %v, want ErrInvalid", i, err)
		}
	}
}

func refusal[K comparable]() error {
	_, err := newTyped[K]()
	return err
}

func TestRefusalsNameTheFieldAndTheRemedy(t *testing.T) {
	for want, err := range map[string]error{
		"key type float64 is not usable: it is a floating-point number":  refusal[float64](),
		"key type interface {} is not usable: it is an interface":        refusal[any](),
		"key type *netip.Addr is not usable: it is a pointer":            refusal[*netip.Addr](),
		"keys_test.oneWay is not usable: it has MarshalText and no Unma": refusal[oneWay](),
		"field b.a[0] (*int) is a pointer":                               refusal[two[int, two[[2]*int, int]]](),
		"field a (chan int) is a chan, which has no text; use strings":   refusal[two[chan int, int]](),
		"field Float64 (float64) is a floating-point number":             refusal[sql.NullFloat64](),
		"more fields and elements than fit in 1024 bytes":                refusal[[2000]int](),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %q, want %q in it", err, want)
		}
	}
}
