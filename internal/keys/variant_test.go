package keys_test

import (
	"database/sql"
	"log/slog"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/testing/pgtype"
)

// identity is what decides whether two keys share a value.
type identity struct {
	id              keys.ID
	variant, stored uint64
}

func identityOf[K comparable](t *testing.T, f typed[K], key K) identity {
	t.Helper()
	id, err := f.ID(key)
	if err != nil {
		t.Fatal(err)
	}
	variant := f.variant(key)
	if hit, _ := f.borrow(&key, new(keys.Buffer)); hit.Variant != variant {
		t.Errorf("%T %v has the variant %d, and %d in a hit", key, key, variant, hit.Variant)
	}
	return identity{id, variant, f.stored(key)}
}

// wantApart checks that two keys with one text have different variants, here and in Redis.
func wantApart[K comparable](t *testing.T, a, b K) {
	t.Helper()
	f := newFormat[K](t)
	if x, y := identityOf(t, f, a), identityOf(t, f, b); x.id != y.id || x.variant == y.variant || x.stored == y.stored {
		t.Errorf("%T: keys are %v and %v, want one text and two variants", a, x, y)
	}
}

func wantTogether[K comparable](t *testing.T, a, b K) {
	t.Helper()
	f := newFormat[K](t)
	if x, y := identityOf(t, f, a), identityOf(t, f, b); x != y {
		t.Errorf("%T: keys are %v and %v, want them to share an entry", a, x, y)
	}
}

func TestAPromotedMarshalTextNeverMergesKeys(t *testing.T) {
	u, addr := someUUID, netip.MustParseAddr("10.0.0.1")
	wantApart(t, tenantUUID{1, u}, tenantUUID{2, u})
	wantApart(t, nested{"eu", tenantUUID{1, u}}, nested{"us", tenantUUID{1, u}})
	wantApart(t, nested{"eu", tenantUUID{1, u}}, nested{"eu", tenantUUID{2, u}})
	wantApart(t, tenantPointer{1, &u}, tenantPointer{2, &u})
	wantApart(t, behindPointer{&tenantUUID{1, u}}, behindPointer{&tenantUUID{2, u}})
	wantApart(t, tenantTime{"a", noon}, tenantTime{"b", noon})
	wantApart(t, endpoint{addr, 80}, endpoint{addr, 443})
	wantApart(t, anything{1, u}, anything{int64(1), u})
	wantApart(t, optionalTenant{new(0), u}, optionalTenant{nil, u})
	wantApart(t, atTime{noon, u}, atTime{noon.Add(1), u})
	wantApart(t, pairOf(1, tenantUUID{1, u}), pairOf(1, tenantUUID{2, u}))
}

func TestAHandWrittenMarshalTextNeverMergesKeys(t *testing.T) {
	wantApart(t, forgetful{Tenant: 1, Name: "a"}, forgetful{Tenant: 2, Name: "a"})
	wantApart(t, forgetful{Tenant: 1}, forgetful{})
	wantApart(t, picky{Tenant: 1, Email: "a@b"}, picky{Tenant: 2, Email: "a@b"})
	wantApart(t, sometimes{Public: true, Tenant: 1}, sometimes{Public: true, Tenant: 2})
	wantApart(t, union{Kind: "slug", ID: 1}, union{Kind: "slug", ID: 2})
	wantApart(t, joined{A: "a:b", B: "c"}, joined{A: "a", B: "b:c"})
	wantApart(t, joinedAround{A: "a-", N: 1}, joinedAround{A: "a", N: -1})
	wantApart(t, runTogether{A: "a1", B: 2}, runTogether{A: "a", B: 12})
	wantApart(t, email{Address: " Ann@x.org"}, email{Address: "ann@x.org"})
	wantApart(t, member{Org: "a:b", Email: "ANN"}, member{Org: "a:b", Email: "ann"})
	wantApart(t, tenantDay{1, noon}, tenantDay{1, noon.Add(time.Hour)})
	wantApart(t, digits{A: 1, B: 11}, digits{A: 11, B: 1})
}

func TestALoneNullIsNotTheStringThatSpellsIt(t *testing.T) {
	wantApart(t, sql.NullString{}, sql.NullString{String: "%null", Valid: true})
}

func TestKeysThatMeanTheSameShareAnEntry(t *testing.T) {
	monotonic := time.Now()
	now := monotonic.In(time.FixedZone("CET", 3600))
	same := now.In(time.FixedZone("WAT", 3600))
	wantTogether(t, now, same)
	wantTogether(t, pairOf(1, monotonic), pairOf(1, monotonic.Round(0)))
	wantTogether(t, pairOf(1, now), pairOf(1, same))
	wantTogether(t, sql.NullTime{Time: now}, sql.NullTime{Time: same})
	wantTogether(t, tenantTime{"a", now}, tenantTime{"a", same})
	wantTogether(t, atTime{now, someUUID}, atTime{same, someUUID})
	wantTogether(t, optionalTenant{new(1), someUUID}, optionalTenant{new(1), someUUID})
}

// wantBack checks that key has the entry which its text names, and that the text gives it back.
func wantBack[K comparable](t *testing.T, key K) {
	t.Helper()
	f := newFormat[K](t)
	if variant, problem := f.StoredVariant(&key); variant != 0 || problem != "" {
		t.Errorf("%T %v has variant %x and problem %q, want neither", key, key, variant, problem)
	}
	id, _ := f.ID(key)
	if back, _ := f.Key(f.Text(id)).(*K); back == nil || *back != key {
		t.Errorf("the text of %T %v is read as %v", key, key, back)
	}
}

func TestAKeyThatLosesNothingIsReadFromItsText(t *testing.T) {
	addr := netip.MustParseAddr("2001:db8::1")
	wantBack(t, "a:%3A")
	wantBack(t, int8(-7))
	wantBack(t, uint64(1<<63))
	wantBack(t, someUUID)
	wantBack(t, [3]byte{1, 2, 255})
	wantBack(t, pairOf("%3A:", true))
	wantBack(t, pairOf(noon.UTC(), netip.AddrPortFrom(addr, 80)))
	wantBack(t, struct{ netip.Addr }{addr})
	wantBack(t, pairOf(slog.LevelWarn, "a"))
	wantBack(t, pgtype.Text{String: "a", Valid: true})
	wantBack(t, pairOf(pgtype.Text{}, sql.NullInt64{Int64: 7}))
}

func TestTextThatNoKeyHasGivesNone(t *testing.T) {
	f := newFormat[two[int8, string]](t)
	for _, text := range []string{"", "1", "1:a:b", "01:a", "300:a", "1:%", "x:a"} {
		if key := f.Key(text); key != nil {
			t.Errorf("%q is read as %v", text, key)
		}
	}
	if key := newFormat[page](t).Key("1:red"); key != nil { // Its UnmarshalText panics.
		t.Errorf("a page is read as %v", key)
	}
}

func TestProblemNamesTheTypeButNotTheKey(t *testing.T) {
	_, problem := newFormat[two[int, forgetful]](t).StoredVariant(new(pairOf(1, forgetful{Tenant: 7, Name: "private"})))
	if !strings.Contains(problem, "UnmarshalText of keys_test.forgetful") || strings.Contains(problem, "private") {
		t.Errorf("problem is %q", problem)
	}
}

func TestVariantLeavesTheCallersMemoryAlone(t *testing.T) {
	type viaPointer struct{ *forgetful }
	key := viaPointer{&forgetful{Tenant: 7, Name: "a"}}
	if newFormat[viaPointer](t).stored(key) == 0 || *key.forgetful != (forgetful{Tenant: 7, Name: "a"}) {
		t.Errorf("the key has no variant, or has changed to %v", *key.forgetful)
	}
}

func wantVariant[K comparable](t *testing.T, key K, want uint64) {
	t.Helper()
	if got := newFormat[K](t).stored(key); got != want {
		t.Errorf("variant of %T is %#016x, want %#016x", key, got, want)
	}
}

// Variants are stored in Redis, so a change costs each such key a load.
func TestGoldenVariants(t *testing.T) {
	wantVariant(t, tenantUUID{1, someUUID}, 0x04135c7c77ad57f5)
	wantVariant(t, tenantTime{"a", noon}, 0x67dcd59168555134)
	wantVariant(t, atTime{noon, someUUID}, 0xfadd48e9138d7306)
	wantVariant(t, optionalTenant{new(-1), someUUID}, 0x141036519f6c6a25)
	wantVariant(t, anything{true, someUUID}, 0x458d0f57dc4ce391)
	wantVariant(t, member{Org: "a:b", Email: "C"}, 0x62b10a4844b652cd)
	wantVariant(t, sql.NullString{}, 0xb40046859984a97f)
}

// holder has a text that says nothing of V.
type holder[T any] struct{ V *T }

func (holder[T]) MarshalText() ([]byte, error) { return []byte("same"), nil }
func (*holder[T]) UnmarshalText([]byte) error  { return nil }

type folder struct {
	Parent *folder
	Name   string
}

func TestKeysThatDifferInAMapOrFarDownAreApart(t *testing.T) {
	query := func(page string) holder[url.Values] {
		return holder[url.Values]{&url.Values{"q": {"a"}, "sort": {"b"}, "page": {page}}}
	}
	wantApart(t, query("1"), query("2"))
	wantTogether(t, query("1"), query("1"))

	under := func(root string) holder[folder] {
		f := &folder{Name: root}
		for range 50 {
			f = &folder{f, "x"}
		}
		return holder[folder]{f}
	}
	wantApart(t, under("a"), under("b"))
	wantTogether(t, under("a"), under("a"))

	a, b := &folder{Name: "a"}, &folder{Name: "b"}
	a.Parent, b.Parent = a, b
	wantApart(t, holder[folder]{a}, holder[folder]{b})
}

// Reading a map while its owner writes to it would end the process.
func TestMapBesideALockIsNoPartOfAKey(t *testing.T) {
	type tenant struct {
		Seen map[int]bool
		Lock sync.Mutex
	}
	wantTogether(t, holder[tenant]{&tenant{Seen: map[int]bool{1: true}}}, holder[tenant]{&tenant{}})
	wantTogether(t, holder[map[int]*tenant]{&map[int]*tenant{1: {Seen: map[int]bool{1: true}}}}, holder[map[int]*tenant]{&map[int]*tenant{1: {}}})
}
