package format_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// The numbers in the golden files.
const (
	past   = 1_600_000_000_000_000
	future = 4_000_000_000_000_000
	nonce  = "\x01\x02\x03\x04\x05\x06\x07\x08"
	origin = 0x0102030405060708
)

var (
	noToken  = format.Token(make([]byte, format.TokenLen))
	entries  = []string{"entry-value", "entry-sealed", "entry-absent", "entry-lease"}
	messages = []string{"message-keys", "message-added", "message-generation", "message-filter"}
)

func wantEqual[T any](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if !reflect.DeepEqual(got, want) {
		tb.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func TestGoldenEntriesParse(t *testing.T) {
	for name, want := range map[string]format.Entry{
		"entry-value":  {Tags: []uint64{format.Hash("shop:1"), format.Hash("user:9")}},
		"entry-absent": {Absent: true, Deadline: future},
	} {
		want.Version, want.Generation, want.LoadedAt, want.FreshUntil = 3, past, past+1000, future
		raw := readGolden(t, name).bytes
		got, _, _ := format.ParseEntry(raw)
		wantEqual(t, name, got, want)
		wantEqual(t, name, format.ParseHead(raw), format.Head{WriteID: nonce, Token: noToken})
	}
	lease := format.ParseHead(readGolden(t, "entry-lease").bytes)
	wantEqual(t, "the lease", lease, format.Head{Token: lease.Token[:8] + nonce, LeaseUntil: past + 2e6})
	wantEqual(t, "its grant", lease.Token.Granted(), past)
}

func TestGoldenFilterParses(t *testing.T) {
	want := format.FilterHead{ID: origin, Probes: 7, Size: 1024, Capacity: 100, BuiltAt: past, Scanned: 2}
	wantEqual(t, "the head", format.ParseFilterHead(readGolden(t, "filter").bytes), want)
}

func TestGoldenMessagesParse(t *testing.T) {
	for name, want := range map[string]format.Message{
		"message-keys":   {Topic: format.TopicKeys, Keys: []string{"42", "8"}},
		"message-added":  {Topic: format.TopicAdded, Added: []uint64{format.Hash("42"), format.Hash("8")}},
		"message-filter": {Topic: format.TopicFilter},
		"message-generation": {Topic: format.TopicGeneration, Generations: format.Generations{
			Latest: past + 5, Floor: past, TagFloor: past, Tags: map[uint64]int64{format.Hash("user:9"): past + 5},
		}},
	} {
		want.Origin, want.Cache = origin, "orders"
		got, err := format.ParseMessage(readGolden(t, name).bytes)
		wantEqual(t, name+"'s error", err, nil)
		wantEqual(t, name, got, want)
	}
}

// seed adds each golden file, whole and damaged.
func seed(f *testing.F, names ...string) {
	f.Helper()
	for _, name := range names {
		g := readGolden(f, name)
		f.Add(g.bytes)
		f.Add(g.bytes + "\x00")
		for i := range min(len(g.bytes), 82) {
			f.Add(g.bytes[:i])
			f.Add(g.with(i, "\xff"))
		}
	}
}

// Each parser must refuse whatever its encoder could not have written.

func FuzzParseEntry(f *testing.F) {
	seed(f, entries...)
	f.Fuzz(func(t *testing.T, raw string) {
		head := format.ParseHead(raw)
		e, payload, ok := format.ParseEntry(raw)
		if !ok {
			return
		}
		again := string(e.Encode(noToken[:8]+format.Token(head.WriteID), []byte(payload)))
		if again[:12] != raw[:12] || again[36:] != raw[36:] { // The lease lies between.
			t.Errorf("%x was read as %x", raw, again)
		}
		if len(e.Tags) > format.MaxTags || min(e.LoadedAt, e.FreshUntil, e.Deadline) < 0 {
			t.Errorf("%+v is out of range", e)
		}
	})
}

func FuzzParseFilterHead(f *testing.F) {
	seed(f, "filter")
	f.Fuzz(func(t *testing.T, raw string) {
		h := format.ParseFilterHead(raw)
		if h == (format.FilterHead{}) {
			return
		}
		if !strings.HasPrefix(raw, string(h.Encode())) || format.IsNewerFilter(raw) {
			t.Errorf("%x was read as %+v", raw, h)
		}
		if h.Size < 8 || h.Size > format.MaxFilterSize || h.Size%8 != 0 || h.Probes < 1 || h.Probes > format.MaxProbes {
			t.Errorf("no bitmap can be made from %+v", h)
		}
	})
}

func FuzzParseMessage(f *testing.F) {
	seed(f, messages...)
	f.Fuzz(func(t *testing.T, raw string) {
		m, err := format.ParseMessage(raw)
		if err != nil {
			return
		}
		again := []byte(format.MessageHead(m.Topic, m.Origin, m.Cache))
		for _, key := range m.Keys {
			again = format.AppendKey(again, key)
		}
		for _, hash := range m.Added {
			again = format.AppendHash(again, hash)
		}
		rest, ok := strings.CutPrefix(raw, string(again))
		if !ok || rest != "" && m.Topic != format.TopicGeneration && m.Topic != format.TopicFilter {
			t.Errorf("%x was read as %+v", raw, m)
		}
	})
}

func FuzzParseGenerations(f *testing.F) {
	for _, text := range []string{"", "1 2 3", "4 3 2 1 ", "4 3 2 1 ff", "4 3 2 1 ff 4 0FF 3", "4 3 2 1 fg 4", "4 3 2 1 ff x", "1e3 0 0 0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		g, err := format.ParseGenerations(text)
		if err != nil {
			wantEqual(t, "what comes with an error", g, format.Generations{})
			return
		}
		again := fmt.Sprint(g.Latest, g.Floor, g.Cleared, g.TagFloor)
		for tag, generation := range g.Tags {
			again += fmt.Sprintf(" %s %d", format.TagName(tag), generation)
		}
		reread, _ := format.ParseGenerations(again)
		wantEqual(t, again, reread, g)
	})
}
