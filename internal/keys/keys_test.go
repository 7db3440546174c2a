package keys_test

import (
	"errors"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/keys"
)

// colour is an integer that has text of its own, unless it is negative.
type colour int

var errNoColour = errors.New("no such colour")

func (c colour) MarshalText() ([]byte, error) {
	if c < 0 {
		return nil, errNoColour
	}
	return []byte("#" + strconv.Itoa(int(c))), nil
}

func (*colour) UnmarshalText([]byte) error { return nil }

// secret is a string whose methods do not count, as in encoding/json.
type secret string

func (secret) MarshalText() ([]byte, error) { return []byte("hidden"), nil }
func (*secret) UnmarshalText([]byte) error  { return nil }

func newFormat[K comparable](t *testing.T) typed[K] {
	t.Helper()
	f, err := newTyped[K]()
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// wantText checks key's text, and that a message with that text names the key again.
func wantText[K comparable](t *testing.T, key K, want string) {
	t.Helper()
	f := newFormat[K](t)
	id, err := f.ID(key)
	if got := f.Text(id); got != want || err != nil {
		t.Errorf("text of %T %v = %q, %v; want %q", key, key, got, err, want)
	}
	var buf keys.Buffer
	if borrowed, valid := f.borrow(&key, &buf); borrowed.ID != id || !valid {
		t.Errorf("Borrow of %T %v = %v, %v; want %v", key, key, borrowed, valid, id)
	}
	if parsed, ok := f.Parse(want); !ok || parsed != id {
		t.Errorf("Parse(%q) = %v, %v; want the ID of the %T, %v", want, parsed, ok, key, id)
	}
}

func TestTextFollowsTheRuleOfJSONMapKeys(t *testing.T) {
	wantText(t, int8(math.MinInt8), "-128")
	wantText(t, int16(-1), "-1")
	wantText(t, int32(math.MinInt32), "-2147483648")
	wantText(t, int64(math.MinInt64), "-9223372036854775808")
	wantText(t, uint8(math.MaxUint8), "255")
	wantText(t, uint16(math.MaxUint16), "65535")
	wantText(t, uint32(math.MaxUint32), "4294967295")
	wantText(t, uint64(math.MaxUint64), "18446744073709551615")
	wantText(t, "", "")
	wantText(t, "\x00\xff {a}\r\n", "\x00\xff {a}\r\n")
	wantText(t, strings.Repeat("k", keys.MaxLen), strings.Repeat("k", keys.MaxLen))
	wantText(t, secret("plain"), "plain")
	wantText(t, colour(7), "#7")
	wantText(t, netip.MustParseAddr("2001:db8::1"), "2001:db8::1")
}

func TestInvalidKeysMakeAShortError(t *testing.T) {
	if _, err := newFormat[colour](t).ID(-1); !errors.Is(err, keys.ErrInvalid) || !errors.Is(err, errNoColour) {
		t.Errorf("a key with no text gave %v, want ErrInvalid and its cause", err)
	}
	var invalid keys.Errors
	if invalid.Add(nil) || invalid.Err() != nil {
		t.Error("a nil error was collected")
	}
	for range 1000 {
		_, err := newFormat[string](t).ID(strings.Repeat("k", keys.MaxLen+1))
		invalid.Add(err)
	}
	err := invalid.Err()
	if text := err.Error(); !errors.Is(err, keys.ErrInvalid) || strings.Count(text, "is 1025 bytes long") != 10 ||
		!strings.HasSuffix(text, "and 990 more") || len(text) > 2000 {
		t.Errorf("error is %q, want the lengths of ten keys and a count of the rest", text)
	}
}

// An integer's ID has no text, so its hash alone must tell it from every other.
func FuzzParseNamesOneInteger(f *testing.F) {
	for _, text := range []string{"0", "-1", "+7", "007", "9223372036854775808", "", "1e3"} {
		f.Add(text, int64(7))
	}
	f.Fuzz(func(t *testing.T, text string, key int64) {
		format := newFormat[int64](t)
		id, _ := format.ID(key)
		parsed, ok := format.Parse(text)
		if n, err := strconv.ParseInt(text, 10, 64); ok != (err == nil) || ok && (parsed == id) != (n == key) {
			t.Errorf("Parse(%q) = %v, %v, and the ID of %d is %v", text, parsed, ok, key, id)
		}
	})
}
