package tiered_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	jsoncodec "github.com/tiercache/tiercache/codec/json"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

type day time.Time

// mixed has a field for each way in which JSON is known to change a value, and for
// the changes that nobody minds.
type mixed struct {
	Reading *struct {
		time.Time
		Celsius int
	}
	Day    day
	Extra  map[string]any
	Name   string
	Secret string `json:"-"`

	List  []int
	At    time.Time
	Null  sql.NullString
	Large *big.Int
	Addr  netip.Addr
}

func loading[V any](value V) tiered.Config[int, V] {
	return tiered.Config[int, V]{Load: func(context.Context, int) (V, error) { return value, nil }}
}

func loadingAsJSON[V any](value V) tiered.Config[int, V] {
	cfg := loading(value)
	cfg.Codec = jsoncodec.New[V]()
	return cfg
}

func TestValueThatJSONChangesIsReportedWithoutItsContents(t *testing.T) {
	var warm mixed
	noError(t, json.Unmarshal([]byte(`{"Reading":"2026-01-02T03:04:05Z"}`), &warm))
	warm.Reading.Celsius = 4711
	bubble(t, func(t *testing.T) {
		for path, value := range map[string]mixed{
			"Reading.Celsius": warm,
			"Day":             {Day: day(time.Unix(4711, 0))},
			"Extra[]":         {Extra: map[string]any{"4711": int64(1<<60 + 1)}},
			"Name":            {Name: "4711 caf\xe9"},
			"Secret":          {Secret: "4711"},
		} {
			var log strings.Builder
			cfg := loadingAsJSON(value)
			cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
			c := open(t, cfg)
			for key := range 3 {
				noError(t, errorOf(c.Get(t.Context(), key)))
			}
			wantWarning(t, c.Stats(), path)
			if got := log.String(); strings.Count(got, "level=WARN") != 1 || !strings.Contains(got, "cache=c") || strings.Contains(got, "4711") {
				t.Errorf("the log for %s is %q, want one warning that names the cache and not the value", path, got)
			}
		}
	})
}

func TestHarmlessChangesAreNotReported(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, loadingAsJSON(mixed{
			Extra: map[string]any{}, List: []int{}, At: time.Now().In(time.FixedZone("IST", 19800)),
			Null: sql.NullString{String: "a", Valid: true}, Large: new(big.Int).Lsh(big.NewInt(1), 200), Addr: netip.IPv6Loopback(),
		}))
		noError(t, errorOf(c.Get(t.Context(), 1)))
		wantNoWarning(t, c.Stats())
	})
}

func TestValuesAreStillSampledLongAfterTheFirst(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, tiered.Config[int, mixed]{Codec: jsoncodec.New[mixed]()})
		for key := range 1000 {
			noError(t, c.Set(t.Context(), key, mixed{}))
		}
		for key := range 64 {
			noError(t, c.Set(t.Context(), key, mixed{Secret: "s"}))
		}
		wantWarning(t, c.Stats(), "Secret")
	})
}

func TestRandomValueComesBackEqualOrIsReported(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rng, changed := rand.New(rand.NewPCG(1, 2)), 0
		for range 100 {
			text := func() string { return []string{"", "a", "é", "<\u2028>", "\x00", "\xe9"}[rng.IntN(6)] }
			held := []any{nil, text(), rng.Float64(), true, []any{text()}, rng.Int64(), []string{text()}}[rng.IntN(7)]
			value := mixed{Name: text(), Extra: map[string]any{text(): held}, List: rng.Perm(2), Null: sql.NullString{String: text(), Valid: true}}
			exact, err := open(t, loading(value)).Get(t.Context(), 1)
			noError(t, err)
			equal(t, fmt.Sprintf("whether the default codec keeps %+v", value), reflect.DeepEqual(exact, value), true)
			c := open(t, loadingAsJSON(value))
			got, err := c.Get(t.Context(), 1)
			noError(t, err)
			same := reflect.DeepEqual(got, value)
			equal(t, fmt.Sprintf("whether %+v, which came back as %+v, is reported", value, got), len(c.Stats().Warnings) > 0, !same)
			if !same {
				changed++
			}
		}
		within(t, "values that changed", changed, 20, 80)
	})
}

// payment has the form that protoc-gen-go gives a message with a oneof.
type (
	payment struct {
		ID     int64
		Method isPaymentMethod `protobuf_oneof:"method"`
	}
	isPaymentMethod interface{ isPaymentMethod() }
	paymentCard     struct{ Card string }
)

func (*paymentCard) isPaymentMethod() {}

func TestProtobufOneofUnderJSONGetsAnErrorThatNamesTheCodecToUse(t *testing.T) {
	bubble(t, func(t *testing.T) {
		value := &payment{ID: 1, Method: &paymentCard{"4111"}}
		c := open(t, loadingAsJSON(value))
		for _, err := range []error{errorOf(c.Get(t.Context(), 1)), c.Set(t.Context(), 1, value)} {
			wantError(t, err, nil, "oneof", "codec/protobuf")
			wantError(t, errors.Unwrap(err), nil, "json: cannot unmarshal")
		}
	})
}

type (
	userV1 struct {
		Name string
		Nick string `json:",omitempty"`
	}
	userV2 struct {
		Name    string
		Nick    string `json:",omitempty"`
		Blocked bool
	}
	invoice struct{ Total int }
)

// sourceFor returns where a new process that loads value gets key 1 from.
func sourceFor[V comparable](t *testing.T, srv *redistest.Server, value V) tiered.Source {
	t.Helper()
	p := join(t, srv, loading(value))
	defer harness.AwaitStores(p)
	res, err := p.Lookup(t.Context(), 1)
	noError(t, err)
	equal(t, "the value", res.Value, value)
	return res.Source
}

func TestEntryOfAnotherTypeIsAMissInBothDirections(t *testing.T) {
	srv := startRedis(t)
	old, next := userV1{Name: "ada"}, userV2{Name: "ada", Blocked: true}
	equal(t, "the old code's source", sourceFor(t, srv, old), tiered.SourceLoader)
	equal(t, "the new code's source", sourceFor(t, srv, next), tiered.SourceLoader)
	equal(t, "the new code's source afterwards", sourceFor(t, srv, next), tiered.SourceL2)
	equal(t, "the old code's source afterwards", sourceFor(t, srv, old), tiered.SourceLoader)
}

func TestWarmReplacesAnEntryOfAnotherType(t *testing.T) {
	srv := startRedis(t)
	old, next := userV1{Name: "ada"}, userV2{Name: "ada", Blocked: true}
	sourceFor(t, srv, old)
	got, err := join(t, srv, loading(next)).Warm(t.Context(), stream(1, 2), options{})
	noError(t, err)
	equal(t, "Warm's progress", got, progress{Seen: 1, Loaded: 1})
	equal(t, "the new code's source", sourceFor(t, srv, next), tiered.SourceL2)
}

func TestUnrelatedCachesOfOneNameMissEachOthersEntries(t *testing.T) {
	srv := startRedis(t)
	absent := tiered.Config[int, invoice]{Load: func(context.Context, int) (invoice, error) { return invoice{}, sql.ErrNoRows }}
	first := join(t, srv, absent)
	wantError(t, errorOf(first.Get(t.Context(), 1)), tiered.ErrNotFound)
	harness.AwaitStores(first)
	for i, source := range []tiered.Source{
		sourceFor(t, srv, userV1{Name: "ada"}), sourceFor(t, srv, invoice{3}), sourceFor(t, srv, `{"Total":4}`), sourceFor(t, srv, invoice{3}),
	} {
		equal(t, fmt.Sprint("source ", i), source, tiered.SourceLoader)
	}
}

// cipher encrypts into a buffer that it uses again, and decrypts in place.
type cipher struct{ buffer *[]byte }

func (c cipher) Marshal(value string) ([]byte, error) {
	*c.buffer = append((*c.buffer)[:0], value...)
	return flip(*c.buffer), nil
}

func (cipher) Unmarshal(b []byte) (string, error) { return string(flip(b)), nil }

func flip(b []byte) []byte {
	for i := range b {
		b[i] ^= 0xff
	}
	return b
}

func TestCodecThatWorksInPlacePutsNoPlaintextInRedis(t *testing.T) {
	srv, db := startRedis(t), new(database)
	a := join(t, srv, config{LoadMany: db.loadMany, Codec: cipher{new([]byte)}})
	wantRows(t, a.Cache, 1, 2)
	noError(t, a.Set(t.Context(), 3, row(3)))
	b := join(t, srv, config{Codec: cipher{new([]byte)}})
	for key := 1; key <= 3; key++ {
		stored, _ := srv.Do("get", entryKey(key)).(string)
		equal(t, "plaintext in Redis", strings.Contains(stored, "row"), false)
		wantRead(t, b, key, row(key)+" from l2")
	}
}

// This follows the procedure in docs/runbook.md.
func TestCacheOfANewNameIsWarmedAndKeptRightBesideOldProcesses(t *testing.T) {
	srv := startRedis(t)
	var version atomic.Int64
	load := func(_ context.Context, key int) (string, error) { return fmt.Sprint(key, " v", version.Load()), nil }
	old := join(t, srv, config{Name: "orders", Load: load})
	write := func(p process[int, string], otherName string) {
		version.Add(1)
		noError(t, errors.Join(p.Invalidate(t.Context(), 1), p.store.Invalidate(t.Context(), otherName, "1")))
	}

	job := join(t, srv, config{Name: "orders.2", Load: load})
	wantWarm(t, job.Cache, 0, 3, options{}, progress{Seen: 3, Loaded: 3})
	write(old, "orders.2")
	for key := range 3 {
		noError(t, errorOf(old.Get(t.Context(), key)))
	}

	next := join(t, srv, config{Name: "orders.2", Load: load})
	wantRead(t, next, 0, "0 v0 from l2")
	wantRead(t, next, 1, "1 v1 from loader")
	write(next, "orders")
	eventuallyReads(t, old, 1, "1 v2")
}
