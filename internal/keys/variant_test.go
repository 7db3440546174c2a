package keys_test

import (
	"database/sql"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tiercache/tiercache/internal/keys"
)

// identity is what decides whether two keys share a value.
type identity struct {
	id      keys.ID
	variant uint64
}

func identityOf[K comparable](t *testing.T, f typed[K], key K) identity {
	t.Helper()
	id, err := f.ID(key)
	if err != nil {
		t.Fatal(err)
	}
	variant := f.variant(key)
	if hit, _ := f.borrow(key, new(keys.Buffer)); hit.Variant != variant {
		t.Errorf("%T %v has the variant %d, and %d in a hit", key, key, variant, hit.Variant)
	}
	return identity{id, variant}
}

// wantApart checks that two keys with one text have different variants, and
// that the first is reported with the given cause.
func wantApart[K comparable](t *testing.T, a, b K, cause string) {
	t.Helper()
	f := newFormat[K](t)
	if x, y := identityOf(t, f, a), identityOf(t, f, b); x.id != y.id || x.variant == y.variant {
		t.Errorf("%T: keys are %v and %v, want one text and two variants", a, x, y)
	}
	if problem := f.ProblemWith(&a); !strings.Contains(problem, cause) || cause == "" && problem != "" {
		t.Errorf("%T: problem is %q, want %q in it", a, problem, cause)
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
	wantApart(t, tenantUUID{1, u}, tenantUUID{2, u}, "leaves out the field Tenant.")
	wantApart(t, nested{"eu", tenantUUID{1, u}}, nested{"us", tenantUUID{1, u}}, "the fields region and tenantUUID.Tenant.")
	wantApart(t, nested{"eu", tenantUUID{1, u}}, nested{"eu", tenantUUID{2, u}}, "tenantUUID.Tenant")
	wantApart(t, tenantPointer{1, &u}, tenantPointer{2, &u}, "field Tenant")
	wantApart(t, behindPointer{&tenantUUID{1, u}}, behindPointer{&tenantUUID{2, u}}, "field tenantUUID.Tenant")
	wantApart(t, tenantTime{"a", noon}, tenantTime{"b", noon}, "field Tenant")
	wantApart(t, endpoint{addr, 80}, endpoint{addr, 443}, "field Port")
	wantApart(t, anything{1, u}, anything{int64(1), u}, "field Value")
	wantApart(t, optionalTenant{new(0), u}, optionalTenant{nil, u}, "field Tenant")
	wantApart(t, atTime{noon, u}, atTime{noon.Add(1), u}, "field At")
	wantApart(t, pairOf(1, tenantUUID{1, u}), pairOf(1, tenantUUID{2, u}), "MarshalText of keys_test.tenantUUID leaves out the field b.Tenant")

	// An earlier release stored any tenant's value without a variant.
	f := newFormat[tenantUUID](t)
	if f.variant(tenantUUID{}) == 0 || f.Problem() == "" {
		t.Error("the zero key has no variant, or the type is not reported before any key is seen")
	}
}

func TestAHandWrittenMarshalTextNeverMergesKeys(t *testing.T) {
	wantApart(t, forgetful{Tenant: 1, Name: "a"}, forgetful{Tenant: 2, Name: "a"}, "leaves out the field Tenant.")
	wantApart(t, forgetful{Tenant: 1}, forgetful{}, "field Tenant")
	wantApart(t, picky{Tenant: 1, Email: "a@b"}, picky{Tenant: 2, Email: "a@b"}, "field Tenant")
	wantApart(t, sometimes{Public: true, Tenant: 1}, sometimes{Public: true, Tenant: 2}, "field Tenant")
	wantApart(t, union{Kind: "slug", ID: 1}, union{Kind: "slug", ID: 2}, "field ID")
	wantApart(t, joined{A: "a:b", B: "c"}, joined{A: "a", B: "b:c"}, "boundary between the fields A and B.")
	wantApart(t, joinedAround{A: "a-", N: 1}, joinedAround{A: "a", N: -1}, "boundary")
	wantApart(t, runTogether{A: "a1", B: 2}, runTogether{A: "a", B: 12}, "boundary")
	wantApart(t, digits{A: 1, B: 11}, digits{A: 11, B: 1}, "boundary")
}

func TestALoneNullIsNotTheStringThatSpellsIt(t *testing.T) {
	wantApart(t, sql.NullString{}, sql.NullString{String: "%null", Valid: true}, "")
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
	wantTogether(t, email{Address: " Ann@x.org"}, email{Address: "ann@x.org"})
	wantTogether(t, forgetful{Tenant: 1, Name: "ANN"}, forgetful{Tenant: 1, Name: "ann"})
	wantTogether(t, member{Org: "a:b", Email: "ANN"}, member{Org: "a:b", Email: "ann"})
	wantTogether(t, tenantDay{1, noon}, tenantDay{1, noon.Add(time.Hour)})
}

func hasVariants[K comparable](t *testing.T) bool {
	t.Helper()
	return newFormat[K](t).HasVariants()
}

func TestSoundTypesHaveNoVariants(t *testing.T) {
	for i, has := range []bool{
		hasVariants[string](t), hasVariants[int](t), hasVariants[colour](t), hasVariants[uuid](t),
		hasVariants[time.Time](t), hasVariants[netip.Addr](t), hasVariants[netip.Prefix](t), hasVariants[netip.AddrPort](t),
		hasVariants[struct{ uuid }](t), hasVariants[struct{ *uuid }](t), hasVariants[struct{ time.Time }](t),
		hasVariants[struct{ page }](t), hasVariants[quoted](t), hasVariants[email](t), hasVariants[tenantDay](t),
		hasVariants[pgtype.UUID](t), hasVariants[two[pgtype.Text, page]](t),
	} {
		if has {
			t.Errorf("type %d has variants", i)
		}
	}
}

func wantNoVariant[K comparable](t *testing.T, key K) {
	t.Helper()
	f := newFormat[K](t)
	if variant, problem := f.variant(key), f.ProblemWith(&key); variant != 0 || problem != "" {
		t.Errorf("%T %v has variant %x and problem %q, want neither", key, key, variant, problem)
	}
}

func TestAKeyThatLosesNothingKeepsItsEntryAndIsNotReported(t *testing.T) {
	wantNoVariant(t, joined{A: "team", B: "free:text"})
	wantNoVariant(t, sometimes{Tenant: 1, ID: 2})
	wantNoVariant(t, sometimes{Public: true, ID: 2})
	wantNoVariant(t, union{Kind: "slug", Slug: "a"})
	wantNoVariant(t, union{Kind: "id", ID: 1})
	wantNoVariant(t, pgtype.Text{String: "a", Valid: true})
}

func TestProblemIsASentenceWithoutTheKey(t *testing.T) {
	const want = "The key type keys_test.forgetful can give different keys the same text, because the MarshalText of " +
		"keys_test.forgetful leaves out the field Tenant. Such keys get their own values, but they evict and invalidate " +
		"each other. Remove MarshalText and UnmarshalText from keys_test.forgetful (if it gets them from an embedded " +
		"field, give that field a name), and the cache will write every field itself."
	if got := newFormat[forgetful](t).ProblemWith(&forgetful{Tenant: 7, Name: "private"}); got != want {
		t.Errorf("problem is %q, want %q", got, want)
	}
}

func TestVariantLeavesTheCallersMemoryAlone(t *testing.T) {
	type viaPointer struct{ *forgetful }
	key := viaPointer{&forgetful{Tenant: 7, Name: "a"}}
	if newFormat[viaPointer](t).variant(key) == 0 || *key.forgetful != (forgetful{Tenant: 7, Name: "a"}) {
		t.Errorf("the key has no variant, or has changed to %v", *key.forgetful)
	}
}

func wantVariant[K comparable](t *testing.T, key K, want uint64) {
	t.Helper()
	if got := newFormat[K](t).variant(key); got != want {
		t.Errorf("variant of %T is %#016x, want %#016x", key, got, want)
	}
}

// Variants are stored in Redis, so none may change.
func TestGoldenVariants(t *testing.T) {
	wantVariant(t, tenantUUID{1, someUUID}, 0x61b4f1f16d954896)
	wantVariant(t, tenantTime{"a", noon}, 0x0eed9f7403af49b5)
	wantVariant(t, atTime{noon, someUUID}, 0xb313a4c77687573a)
	wantVariant(t, optionalTenant{new(-1), someUUID}, 0x8c5d0a63c84e7ef5)
	wantVariant(t, anything{true, someUUID}, 0xad627df871d25a46)
	wantVariant(t, member{Org: "a:b", Email: "C"}, 0xe3c2baf31fb58395)
	wantVariant(t, sql.NullString{}, 0xb40046859984a97f)
}
