package codec_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tiercache/tiercache/codec/cbor"
	jsoncodec "github.com/tiercache/tiercache/codec/json"
	"github.com/tiercache/tiercache/codec/protobuf"
	"github.com/tiercache/tiercache/codec/zstd"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/internal/value/codecs"
)

// cache is the part of a cache that deals with payloads.
type cache[V any] struct {
	*codecs.Payloads
	version  int
	warnings *warning.List
}

func with[V any](codec codecs.Codec[V]) cache[V] {
	logger, erased := slog.New(slog.DiscardHandler), codecs.Erase(codec)
	warnings := warning.NewList(logger)
	return cache[V]{codecs.NewPayloads(erased, warnings, logger), erased.StoredVersion(0), warnings}
}

type entry struct {
	seam.Entry
	version int
}

func (c cache[V]) store(t *testing.T, v V) (e entry, kept V) {
	t.Helper()
	var err error
	if e.Payload, e.Shape, err = c.Encode(&v, &kept); err != nil {
		t.Fatal(err)
	}
	e.version = c.version
	return e, kept
}

func (c cache[V]) read(e entry) (v V, hit bool) {
	e.Payload = bytes.Clone(e.Payload)
	hit = e.version == c.version && c.Decode(e.Entry, &v)
	return v, hit
}

// ownJSON is a codec that a user might write.
type ownJSON[V any] struct{}

func (ownJSON[V]) Marshal(v V) ([]byte, error) { return json.Marshal(v) }

func (ownJSON[V]) Unmarshal(b []byte) (v V, err error) {
	err = json.Unmarshal(b, &v)
	clear(b) // It is allowed to.
	return v, err
}

func compressed[V any](inner codecs.Codec[V]) codecs.Codec[V] {
	codec, err := zstd.New[V](inner, zstd.Config{MinBytes: 1})
	if err != nil {
		panic(err)
	}
	return codec
}

func everyCodec[V any]() map[string]cache[V] {
	return map[string]cache[V]{
		"default": with[V](nil), "json": with[V](jsoncodec.New[V]()), "cbor": with[V](cbor.New[V]()), "own": with[V](ownJSON[V]{}),
		"zstd": with(compressed[V](nil)), "zstd over own": with(compressed[V](ownJSON[V]{})),
	}
}

type (
	user struct {
		Name string
		Nick string `json:",omitempty"`
		Key  []byte
	}
	blockable struct {
		Name    string
		Nick    string `json:",omitempty"`
		Key     []byte
		Blocked bool `json:",omitempty"`
	}
	retyped struct {
		Name string
		Nick string `json:",omitempty"`
		Key  string
	}
)

func TestAnotherTypeOrCodecIsAMiss(t *testing.T) {
	ada := user{Name: "ada", Key: []byte("abc")}
	for name, c := range everyCodec[user]() {
		e, kept := c.store(t, ada)
		for other, reader := range everyCodec[user]() {
			if got, hit := reader.read(e); hit != (other == name) || (hit && !reflect.DeepEqual([]user{got, kept}, []user{ada, ada})) {
				t.Errorf("%s read the entry of %s as %v, %t", other, name, got, hit)
			}
		}
		_, added := everyCodec[blockable]()[name].read(e)
		_, changed := everyCodec[retyped]()[name].read(e)
		_, asText := everyCodec[string]()[name].read(e)
		if added || changed || asText {
			t.Errorf("%s: a hit with a new field: %t, a changed field: %t, as a string: %t", name, added, changed, asText)
		}
	}
}

func damage[V any](t *testing.T, v V) {
	t.Helper()
	for name, c := range everyCodec[V]() {
		e, _ := c.store(t, v)
		for bit := range 8 * len(e.Payload) {
			e.Payload[bit/8] ^= 1 << (bit % 8)
			if got, hit := c.read(e); hit {
				t.Fatalf("%s: a damaged payload was read as %v", name, got)
			}
			e.Payload[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestDamagedPayloadIsAMiss(t *testing.T) {
	damage(t, user{strings.Repeat("ada", 30), "a", []byte("abc")})
	damage(t, "some text")
}

func TestNilBytesAreNotEmptyBytes(t *testing.T) {
	for _, c := range []cache[[]byte]{with[[]byte](nil), with(compressed[[]byte](nil))} {
		for _, want := range [][]byte{nil, {}, []byte("nil")} {
			e, kept := c.store(t, want)
			if got, hit := c.read(e); !hit || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(kept, want) {
				t.Errorf("%#v was kept as %#v, and read as %#v, %t", want, kept, got, hit)
			}
		}
	}
}

func TestBytesAreCopiedIfTheirEntryWouldKeepMuchMoreMemory(t *testing.T) {
	c := with[[]byte](nil)
	for size, want := range map[int]bool{1: true, 2 << 10: true, 4 << 10: true, 32 << 10: true, 5000: false, 1 << 20: false} {
		e, got := c.store(t, make([]byte, size))
		if copied := &got[0] != &e.Payload[0]; copied != want {
			t.Errorf("%d bytes: copied is %v, want %v", size, copied, want)
		}
	}
}

type login struct {
	Name  string
	Token string `cache:"-"`
}

func TestFieldThatIsLeftOutReachesNoTier(t *testing.T) {
	for name, c := range everyCodec[[]*login]() {
		loaded := []*login{{"ada", "s3cret"}}
		e, kept := c.store(t, loaded)
		got, hit := c.read(e)
		if !hit || *got[0] != (login{Name: "ada"}) || *kept[0] != *got[0] || loaded[0].Token == "" || bytes.Contains(e.Payload, []byte("s3cret")) || c.warnings.All() != nil {
			t.Errorf("%s: the payload is %q, %v is kept, and the warnings are %q", name, e.Payload, kept[0], c.warnings.All())
		}
	}
	type locked struct {
		sync.Mutex
		Token string `cache:"-"`
	}
	type holder struct{ Shared *locked }
	wantUnstorable(t, with[holder](ownJSON[holder]{}), holder{&locked{Token: "s3cret"}}, "Shared.Token")
}

func wantUnstorable[V any](t *testing.T, c cache[V], v V, words ...string) (kept V) {
	t.Helper()
	_, _, err := c.Encode(&v, &kept)
	if _, ok := errors.AsType[*value.Unstorable](err); !ok || len(c.warnings.All()) != 1 {
		t.Fatalf("the error is %v and the warnings are %q, want one of each", err, c.warnings.All())
	}
	for _, word := range append(words, "stays in this process") {
		if text := c.warnings.All()[0]; !strings.Contains(text, word) || strings.Contains(text, "s3cret") {
			t.Errorf("the warning is %q, want %q and none of the value", text, word)
		}
	}
	return kept
}

type node struct{ Left, Right *node }

func TestValueThatWouldOverflowAnyCodecIsUnstorable(t *testing.T) {
	ring, chain := new(node), new(node)
	ring.Right = ring
	for range 50_000 {
		chain = &node{Left: chain}
	}
	for name := range everyCodec[*node]() {
		if kept := wantUnstorable(t, everyCodec[*node]()[name], ring, "Right", "cycle", `cache:"-"`); kept == ring || kept.Right != kept {
			t.Errorf("%s: what is kept is not a new ring", name)
		}
		wantUnstorable(t, everyCodec[*node]()[name], chain, "Left", "too deeply")
	}
	message := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	message.Fields["s3cret"] = structpb.NewStructValue(message)
	for _, codec := range []codecs.Codec[*structpb.Struct]{nil, protobuf.New[structpb.Struct](), jsoncodec.New[*structpb.Struct](), ownJSON[*structpb.Struct]{}} {
		kept := wantUnstorable(t, with(codec), message, "Fields[].Kind")
		if kept == message || kept.Fields["s3cret"].GetStructValue() != kept {
			t.Errorf("%T: what is kept is not a new cycle", codec)
		}
	}
}

func TestCycleThatJSONDoesNotFollowIsStored(t *testing.T) {
	type tree struct {
		Children []*tree
		Parent   *tree `json:"-"`
	}
	root, c := new(tree), with[*tree](jsoncodec.New[*tree]())
	root.Children = []*tree{{Parent: root}}
	if e, _ := c.store(t, root); string(e.Payload) != `{"Children":[{"Children":null}]}` || !strings.Contains(c.warnings.All()[0], "Children[].Parent") {
		t.Errorf("the payload is %s, and the warnings are %q", e.Payload, c.warnings.All())
	}
}

// entity has the form that ent generates.
type (
	entity struct {
		config `json:"-"`
		ID     int `json:"id,omitempty"`
	}
	config struct {
		driver interface{ Lock() }
		log    func(...any)
	}
)

func TestWarningNamesTheCodecForEntitiesAndOneofs(t *testing.T) {
	loaded := &entity{config{new(sync.Mutex), func(...any) {}}, 7}
	if kept := wantUnstorable(t, with[*entity](nil), loaded, "config.driver", "codec/json"); kept == loaded || kept.ID != 7 || kept.driver != loaded.driver {
		t.Errorf("%+v is kept, want a copy with the same driver", kept)
	}
	if e, _ := with[*entity](jsoncodec.New[*entity]()).store(t, loaded); string(e.Payload) != `{"id":7}` {
		t.Errorf("the payload is %s", e.Payload)
	}
	message := structpb.NewStringValue("s3cret")
	if kept := wantUnstorable(t, with[*structpb.Value](nil), message, "Kind", "codec/protobuf"); !proto.Equal(kept, message) || kept.Kind == message.Kind {
		t.Errorf("%v is kept, want a copy", kept)
	}
}

func TestEqualMessagesGiveEqualPayloads(t *testing.T) {
	c := with[*structpb.Struct](protobuf.New[structpb.Struct]())
	message, _ := structpb.NewStruct(map[string]any{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5})
	first, _ := c.store(t, message)
	for range 20 {
		if e, _ := c.store(t, proto.CloneOf(message)); !bytes.Equal(e.Payload, first.Payload) {
			t.Fatalf("the payloads are %x and %x", first.Payload, e.Payload)
		}
	}
}

func earlier(version int, shape uint32, payload string) entry {
	return entry{seam.Entry{Shape: shape, Payload: []byte(payload), Absent: payload == ""}, version}
}

func hits[V any](c cache[V], e entry, want V) bool {
	got, hit := c.read(e)
	if m, ok := any(want).(proto.Message); ok {
		return hit && proto.Equal(m, any(got).(proto.Message))
	}
	return hit && reflect.DeepEqual(got, want)
}

func misses[V any](c cache[V], e entry) bool {
	_, hit := c.read(e)
	return !hit
}

// The versions, shapes and payloads are those that the last release with JSON as its default wrote.
func TestEntriesOfEarlierReleases(t *testing.T) {
	type plain struct{ Name string }
	type hidden struct{ Name, hash string } //nolint:unused // Only its type matters.
	type blocked struct {
		Name    string
		Blocked bool
	}
	type lossy struct {
		Name string
		Hash string `json:"-"`
	}
	const userShape, plainShape, adaJSON, plainJSON = 0x703af2, 0x4912be, `{"Name":"ada","Key":"YWJj"}`, `{"Name":"ada"}`
	ada := user{Name: "ada", Key: []byte("abc")}
	for name, ok := range map[string]bool{
		"JSON":                           hits(with[user](nil), earlier(0, userShape, adaJSON), ada),
		"with a list of omitted fields":  hits(with[user](nil), earlier(0, userShape, adaJSON+" \t\n\r \t\n\r \t\n\r"), ada),
		"under codec/json":               hits(with[user](jsoncodec.New[user]()), earlier(0, userShape, adaJSON), ada),
		"for a new field":                misses(with[blockable](nil), earlier(0, userShape, adaJSON)),
		"for a changed field":            misses(with[retyped](nil), earlier(0, userShape, adaJSON)),
		"for an unexported field":        misses(with[hidden](nil), earlier(0, plainShape, plainJSON)),
		"for a skipped field":            misses(with[lossy](nil), earlier(0, plainShape, plainJSON)),
		"for that under codec/json":      hits(with[lossy](jsoncodec.New[lossy]()), earlier(0, plainShape, plainJSON), lossy{Name: "ada"}),
		"for a string":                   misses(with[string](nil), earlier(0, plainShape, plainJSON)),
		"a string":                       hits(with[string](nil), earlier(0, 1, "\xff"), "\xff"),
		"bytes":                          hits(with[[]byte](nil), earlier(0, 1, "\xff"), []byte{0xff}),
		"a string for a struct":          misses(with[plain](nil), earlier(0, 1, plainJSON)),
		"an absence":                     hits(with[user](nil), earlier(0, userShape, ""), user{}),
		"another type's absence":         misses(with[user](nil), earlier(0, plainShape, "")),
		"no shape":                       hits(with[plain](nil), earlier(0, 0, plainJSON), plain{"ada"}),
		"no shape, for a new field":      misses(with[blocked](nil), earlier(0, 0, plainJSON)),
		"no shape, for an omitted field": misses(with[blockable](nil), earlier(0, 0, adaJSON)),
		"an own codec":                   hits(with[user](ownJSON[user]{}), earlier(0, 0, adaJSON), ada),
		"an own codec and a new field":   misses(with[blocked](ownJSON[blocked]{}), earlier(0, 0, plainJSON)),
		"an own codec and a new codec":   misses(with[plain](ownJSON[plain]{}), earlier(0, plainShape, plainJSON)),
		"cbor":                           hits(with[plain](cbor.New[plain]()), earlier(0x4ebbf5f9, 0, "\xa1dNamecada"), plain{"ada"}),
		"protobuf":                       hits(with[*wrapperspb.StringValue](protobuf.New[wrapperspb.StringValue]()), earlier(0x7baea9f5, 0, "\n\x03ada"), wrapperspb.String("ada")),
		"zstd":                           hits(with(compressed[plain](nil)), earlier(0x407fee72, plainShape, "(\xb5/\xfd$\u04e5\x00\x00`{\"Name\":\"a\"}\x01T\n\x02+D\x02\x17\xf9\b\x98"), plain{strings.Repeat("a", 200)}),
	} {
		if !ok {
			t.Errorf("%s: the entry is a hit where it should be a miss, or the reverse, or has another value", name)
		}
	}
}

func TestSealsNeverChange(t *testing.T) {
	exact, _ := with[user](nil).store(t, user{Name: "ada"})
	own, _ := with[user](ownJSON[user]{}).store(t, user{Name: "ada"})
	text, _ := with[string](nil).store(t, "ada")
	number, _ := with[string](nil).store(t, "12")
	_, absence := with[user](nil).EncodeAbsence()
	got := []uint32{exact.Shape, own.Shape, text.Shape, number.Shape, absence}
	if want := []uint32{format.ShapeHidden | 0x84ccc8, 0x885f22, format.ShapeUnmarked | 0xf182a7, 0x42fd5, 0x703af2}; !reflect.DeepEqual(got, want) {
		t.Errorf("the shapes are %#x, want %#x", got, want)
	}
}

func TestFieldThatWasLeftOutIsNeverReadAsZero(t *testing.T) {
	type without struct {
		Name string
		Role string `cache:"-"`
	}
	type whole struct{ Name, Role string }
	for name, c := range everyCodec[without]() {
		e, _ := c.store(t, without{"ada", "admin"})
		if got, hit := everyCodec[whole]()[name].read(e); hit {
			t.Errorf("%s: once the tag has gone, the entry is read as %+v", name, got)
		}
		if e.Shape&format.ShapeHidden == 0 {
			t.Errorf("%s: an earlier release, which knows no such tag, would read the entry", name)
		}
	}
	// That release then stores the field, and the two must not keep replacing each other's entries.
	if !hits(with[without](ownJSON[without]{}), earlier(0, 0, `{"Name":"ada","Role":"admin"}`), without{Name: "ada"}) {
		t.Error("its entry is a miss, or the field was kept")
	}
}

func wantAbsenceApart[V any](t *testing.T, c cache[V], empty V) {
	t.Helper()
	e, _ := c.store(t, empty)
	if e.Absent = true; !misses(c, e) {
		t.Errorf("an empty %T that is marked as absent is a hit", empty)
	}
	e.Payload, e.Shape = c.EncodeAbsence()
	_, absent := c.read(e)
	if e.Absent = false; !absent || !misses(c, e) {
		t.Errorf("the absence of a %T is a miss, or is a hit once it is marked as a value", empty)
	}
}

// ownText is a user's codec for which an empty payload is a value.
type ownText struct{}

func (ownText) Marshal(v string) ([]byte, error)   { return []byte(v), nil }
func (ownText) Unmarshal(b []byte) (string, error) { return string(b), nil }

func TestDamagedKindDoesNotTurnAnAbsenceIntoAnEmptyValue(t *testing.T) {
	wantAbsenceApart(t, with[*wrapperspb.StringValue](protobuf.New[wrapperspb.StringValue]()), wrapperspb.String(""))
	wantAbsenceApart(t, with[string](ownText{}), "")
	wantAbsenceApart(t, with[struct{}](nil), struct{}{})
}

func TestFollowingTheAdviceForAnEntityEndsItsWarning(t *testing.T) {
	c := with[*entity](jsoncodec.New[*entity]())
	c.store(t, &entity{config{new(sync.Mutex), func(...any) {}}, 7})
	if got := c.warnings.All(); len(got) != 0 {
		t.Errorf("the warnings are %q", got)
	}

	type withEdges struct {
		entity
		loadedTypes [1]bool
	}
	edges := with[withEdges](jsoncodec.New[withEdges]())
	edges.store(t, withEdges{entity{config{new(sync.Mutex), nil}, 7}, [1]bool{true}})
	if got := edges.warnings.All(); len(got) != 1 || !strings.Contains(got[0], "loadedTypes") || strings.Contains(got[0], "Remove Config.Codec") {
		t.Errorf("the warnings are %q, want one that names the lost field and does not advise the default codec", got)
	}
}
