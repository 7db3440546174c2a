// Package codec_test tests the codecs inside caches that share a Redis.
package codec_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tiercache/tiercache/codec/cbor"
	jsoncodec "github.com/tiercache/tiercache/codec/json"
	"github.com/tiercache/tiercache/codec/protobuf"
	"github.com/tiercache/tiercache/codec/zstd"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// start returns the cache of a new process, whose loader gives value for every key.
func start[V any](t *testing.T, server *redistest.Server, codec tiered.Codec[V], version int, value V) *tiered.Cache[int, V] {
	t.Helper()
	quiet := slog.New(slog.DiscardHandler)
	store := must(l2.New(server.Client(), l2.Config{Timeout: 10 * time.Second, Logger: quiet}))
	t.Cleanup(func() { _ = store.Close() })
	cache := must(tiered.New(tiered.Config[int, V]{
		Name: "c", TTL: time.Hour, L1: l1.Config{MaxBytes: 1 << 20, TTL: time.Hour}, L2: store, Codec: codec, Version: version, Logger: quiet,
		Load: func(context.Context, int) (V, error) { return value, nil },
	}))
	t.Cleanup(func() { _ = cache.Close() })
	if err := cache.WaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	return cache
}

func sourceOf[V any](t *testing.T, cache *tiered.Cache[int, V], key int) tiered.Source {
	t.Helper()
	defer harness.AwaitStores(cache)
	return must(cache.Lookup(t.Context(), key)).Source
}

func storedEntry(t *testing.T, server *redistest.Server, key int) (format.Entry, string) {
	t.Helper()
	raw, _ := server.Do("GET", fmt.Sprint("tc:c:", key)).(string)
	entry, payload, ok := format.ParseEntry(raw)
	if !ok {
		t.Fatalf("Redis has no entry for key %d", key)
	}
	return entry, payload
}

type text = *wrapperspb.StringValue

// ownCodec is a user's, and reads anything as a value.
type ownCodec struct{}

func (ownCodec) Marshal(v text) ([]byte, error)   { return []byte(v.GetValue()), nil }
func (ownCodec) Unmarshal(b []byte) (text, error) { return wrapperspb.String(string(b)), nil }

func TestCodecsMissEachOthersEntriesAndHearEachOthersInvalidations(t *testing.T) {
	t.Parallel()
	server, value := redistest.Start(t), wrapperspb.String(strings.Repeat("row ", 1000))
	codecs := map[string]tiered.Codec[text]{
		"default":       nil,
		"own":           ownCodec{},
		"json":          jsoncodec.New[text](),
		"zstd json":     must(zstd.New(jsoncodec.New[text](), zstd.Config{})),
		"cbor":          cbor.New[text](),
		"protobuf":      protobuf.New[wrapperspb.StringValue](),
		"zstd":          must(zstd.New[text](nil, zstd.Config{})),
		"zstd own":      must(zstd.New[text](ownCodec{}, zstd.Config{})),
		"zstd cbor":     must(zstd.New(cbor.New[text](), zstd.Config{})),
		"zstd protobuf": must(zstd.New(protobuf.New[wrapperspb.StringValue](), zstd.Config{})),
	}
	writers, readers := map[string]*tiered.Cache[int, text]{}, map[string]*tiered.Cache[int, text]{}
	for name, codec := range codecs {
		writers[name], readers[name] = start(t, server, codec, 0, value), start(t, server, codec, 0, value)
	}
	key := 0
	for from, writer := range writers {
		for to, reader := range readers {
			key++
			want := tiered.SourceLoader
			if from == to {
				want = tiered.SourceL2
			}
			sourceOf(t, writer, key)
			if got := must(reader.Lookup(t.Context(), key)); got.Source != want || got.Value.GetValue() != value.GetValue() {
				t.Errorf("%s read %d bytes from %v after %s, want the row from %v", to, len(got.Value.GetValue()), got.Source, from, want)
			}
			if err := writer.Invalidate(t.Context(), key); err != nil {
				t.Fatal(err)
			}
			redistest.Eventually(t, to+" to hear "+from, func() bool { return sourceOf(t, reader, key) == tiered.SourceLoader })
		}
	}
}

// Releases share entries, so these numbers must never change.
func TestStoredVersions(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for key, test := range []struct {
		codec tiered.Codec[text]
		mask  int64
	}{
		{nil, 0},
		{ownCodec{}, 0},
		{jsoncodec.New[text](), 0},
		{struct{ tiered.Codec[text] }{cbor.New[text]()}, 0},
		{cbor.New[text](), 2110343912},
		{protobuf.New[wrapperspb.StringValue](), 2075044341},
		{must(zstd.New[text](nil, zstd.Config{MinBytes: 5})), 1082125938},
		{must(zstd.New[text](ownCodec{}, zstd.Config{})), 1894592931},
	} {
		sourceOf(t, start(t, server, test.codec, 7, wrapperspb.String("row")), key)
		if entry, _ := storedEntry(t, server, key); entry.Version != 7^test.mask {
			t.Errorf("codec %d stored Version 7 with the mask %d, want %d", key, entry.Version^7, test.mask)
		}
	}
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
)

// deploy returns where each of two releases finds a key that the other has just loaded.
func deploy[Old, New any](t *testing.T, older *tiered.Cache[int, Old], newer *tiered.Cache[int, New]) (forNewer, forOlder tiered.Source) {
	t.Helper()
	sourceOf(t, older, 1)
	forNewer = sourceOf(t, newer, 1)
	sourceOf(t, newer, 2)
	return forNewer, sourceOf(t, older, 2)
}

func TestChangedTypeIsAMissUnderCompression(t *testing.T) {
	t.Parallel()
	server, name := redistest.Start(t), strings.Repeat("Ada ", 1000)
	forNewer, forOlder := deploy(t,
		start(t, server, must(zstd.New[userV1](nil, zstd.Config{})), 0, userV1{Name: name}),
		start(t, server, must(zstd.New[userV2](nil, zstd.Config{})), 0, userV2{Name: name, Blocked: true}))
	if _, payload := storedEntry(t, server, 2); forNewer != tiered.SourceLoader || forOlder != tiered.SourceLoader || len(payload) > 200 {
		t.Errorf("the newer read from %v, and the older %d bytes from %v; want the loader, and a compressed entry", forNewer, len(payload), forOlder)
	}
}

func TestChangedTypeIsAMissInBothDirections(t *testing.T) {
	t.Parallel()
	check := func(forNewer, forOlder tiered.Source) {
		t.Helper()
		if forNewer != tiered.SourceLoader || forOlder != tiered.SourceLoader {
			t.Errorf("the newer read from %v and the older from %v, want the loader", forNewer, forOlder)
		}
	}
	server := redistest.Start(t)
	check(deploy(t, start(t, server, cbor.New[userV1](), 0, userV1{}), start(t, server, cbor.New[userV2](), 0, userV2{Blocked: true})))
	// On the wire, a Duration is an Int64Value with one more field.
	server = redistest.Start(t)
	check(deploy(t,
		start(t, server, protobuf.New[wrapperspb.Int64Value](), 0, wrapperspb.Int64(1)),
		start(t, server, protobuf.New[durationpb.Duration](), 0, durationpb.New(1500*time.Millisecond))))
}

func TestLargeDocumentReachesRedisWithDefaultLimits(t *testing.T) {
	t.Parallel()
	var rows []userV2
	for i := range 40_000 {
		rows = append(rows, userV2{Name: fmt.Sprint("customer ", i*7919), Nick: fmt.Sprintf("%x", i*104729)})
	}
	server, codec := redistest.Start(t), must(zstd.New[[]userV2](nil, zstd.Config{}))
	sourceOf(t, start(t, server, codec, 0, rows), 1)
	got := must(start(t, server, codec, 0, nil).Lookup(t.Context(), 1))
	if size := len(must(json.Marshal(got.Value))); got.Source != tiered.SourceL2 || size < 2<<20 || got.Value[len(rows)-1] != rows[len(rows)-1] {
		t.Errorf("another process read %d bytes of JSON from %v", size, got.Source)
	}
}

func TestEntryThatWouldInflateTooFarIsAMiss(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	sourceOf(t, start(t, server, must(zstd.New[string](nil, zstd.Config{})), 0, strings.Repeat("a", 1<<20)), 1)
	reader := start(t, server, must(zstd.New[string](nil, zstd.Config{MaxBytes: 1<<20 - 1})), 0, "loaded")
	if got := must(reader.Get(t.Context(), 1)); got != "loaded" {
		t.Errorf("Get returned %d bytes, want the loader's value", len(got))
	}
}

func TestLostFieldIsReported(t *testing.T) {
	t.Parallel()
	type day time.Time
	type row struct {
		ID  int
		Due day
	}
	server := redistest.Start(t)
	for key, codec := range []tiered.Codec[row]{cbor.New[row](), must(zstd.New(jsoncodec.New[row](), zstd.Config{})), must(zstd.New(cbor.New[row](), zstd.Config{}))} {
		cache := start(t, server, codec, 0, row{1, day(time.Now())})
		sourceOf(t, cache, key)
		if warnings := cache.Stats().Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "at Due") {
			t.Errorf("codec %d has the warnings %q, want one about Due", key, warnings)
		}
	}
}

func TestProtobufStringThatIsNotUTF8FailsWithAdviceAndNoValue(t *testing.T) {
	t.Parallel()
	_, err := start(t, redistest.Start(t), protobuf.New[wrapperspb.StringValue](), 0, wrapperspb.String("secret\xff")).Get(t.Context(), 1)
	if err == nil || !strings.Contains(err.Error(), "UTF-8") || strings.Contains(err.Error(), "secret") || errors.Unwrap(err) == nil {
		t.Errorf("Get failed with %v", err)
	}
}
