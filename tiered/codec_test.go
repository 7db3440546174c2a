package tiered_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/codec/json"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// textCodec stores strings as they are, after a hook that may refuse them.
type textCodec struct{ marshal, unmarshal func(string) error }

func (c textCodec) Marshal(v string) ([]byte, error) {
	if c.marshal != nil {
		return []byte(v), c.marshal(v)
	}
	return []byte(v), nil
}

func (c textCodec) Unmarshal(b []byte) (string, error) {
	if c.unmarshal != nil {
		return string(b), c.unmarshal(string(b))
	}
	return string(b), nil
}

// viaEachTier returns what the loader's caller, L1 and L2 give for one value.
func viaEachTier[V any](t *testing.T, srv *redistest.Server, codec tiered.Codec[V], value V) map[tiered.Source]V {
	t.Helper()
	srv.Do("del", entryKey(1))
	cfg := tiered.Config[int, V]{Codec: codec, Load: func(context.Context, int) (V, error) { return value, nil }}
	first, second := join(t, srv, cfg), join(t, srv, cfg)
	got := map[tiered.Source]V{}
	for _, p := range []process[int, V]{first, first, second} {
		res, err := p.Lookup(t.Context(), 1)
		noError(t, err)
		got[res.Source] = res.Value
	}
	equal(t, "the number of sources", len(got), 3)
	return got
}

func wantFromEachTier[V any](t *testing.T, srv *redistest.Server, value, want V) {
	t.Helper()
	wantThrough(t, srv, nil, value, want)
}

func wantThrough[V any](t *testing.T, srv *redistest.Server, codec tiered.Codec[V], value, want V) {
	t.Helper()
	for source, got := range viaEachTier(t, srv, codec, value) {
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%#v came from %v as %#v, want %#v", value, source, got, want)
		}
	}
}

type partlyHidden struct {
	Shown  int
	hidden int
}

func TestZeroNilAndEmptyAreValues(t *testing.T) {
	srv := startRedis(t)
	wantFromEachTier(t, srv, "", "")
	wantFromEachTier[*partlyHidden](t, srv, nil, nil)
	wantFromEachTier(t, srv, &partlyHidden{}, &partlyHidden{})
	for _, value := range []any{nil, 0.0, false, []any{}, map[string]any{}} {
		wantFromEachTier(t, srv, value, value)
	}
}

func TestEmptyBytesAreTheSameFromEachTier(t *testing.T) {
	srv := startRedis(t)
	for _, empty := range [][]byte{nil, {}} {
		wantFromEachTier(t, srv, empty, empty)
	}
}

func TestFirstCallerSeesWhatTheCodecKeeps(t *testing.T) {
	srv := startRedis(t)
	wantFromEachTier(t, srv, &partlyHidden{1, 2}, &partlyHidden{1, 2})
	wantFromEachTier[any](t, srv, 1, 1)
	wantThrough(t, srv, json.New[*partlyHidden](), &partlyHidden{1, 2}, &partlyHidden{Shown: 1})
	wantThrough[any](t, srv, json.New[any](), 1, 1.0)

	local := open(t, tiered.Config[int, *partlyHidden]{Codec: json.New[*partlyHidden]()})
	got, err := local.GetOrLoad(t.Context(), 1, func(context.Context) (*partlyHidden, error) { return &partlyHidden{1, 2}, nil })
	noError(t, err)
	equal(t, "the value loaded without Redis", *got, partlyHidden{Shown: 1})
	noError(t, local.Set(t.Context(), 1, &partlyHidden{3, 4}))
	got, _ = local.Get(t.Context(), 1)
	equal(t, "the value set without Redis", *got, partlyHidden{Shown: 3})
}

func TestStringsAndBytesAreStoredAsTheyAre(t *testing.T) {
	srv := startRedis(t)
	const raw = "\xff\x00\"<not JSON>\r\n"
	stored := func() bool { return strings.HasSuffix(fmt.Sprint(srv.Do("get", entryKey(1))), raw) }
	wantFromEachTier(t, srv, raw, raw)
	equal(t, "Redis has the string", stored(), true)
	wantFromEachTier(t, srv, []byte(raw), []byte(raw))
	equal(t, "Redis has the bytes", stored(), true)
}

func TestCacheDoesNotShareMemoryWithTheWriter(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c, buffer := open(t, tiered.Config[int, []byte]{}), []byte("first")
		noError(t, c.Set(t.Context(), 1, buffer))
		copy(buffer, "reuse")
		got, _ := c.Get(t.Context(), 1)
		equal(t, "the value", string(got), "first")
	})
}

func TestCloneGivesEachCallerACopy(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with func(tiered.Config[int, []byte]) *tiered.Cache[int, []byte]) {
		load := func(context.Context) ([]byte, error) { return []byte{7}, nil }
		c := with(tiered.Config[int, []byte]{Clone: bytes.Clone, Load: func(ctx context.Context, _ int) ([]byte, error) { return load(ctx) }})
		ctx := t.Context()
		for range 2 {
			for _, read := range []func() []byte{
				func() []byte { v, _ := c.Get(ctx, 1); return v },
				func() []byte { v, _ := c.GetOrLoad(ctx, 1, load); return v },
				func() []byte { res, _ := c.Lookup(ctx, 1); return res.Value },
				func() []byte { res, _ := c.Peek(ctx, 1); return res.Value },
				func() []byte { all, _ := c.GetMany(ctx, []int{1}); return all[1] },
			} {
				got := read()
				equal(t, "the value", got[0], 7)
				got[0]++
			}
		}
	})
}

type opaque struct{ n int }

type opaqueCodec struct{}

func (opaqueCodec) Marshal(v opaque) ([]byte, error)   { return make([]byte, v.n), nil }
func (opaqueCodec) Unmarshal(b []byte) (opaque, error) { return opaque{len(b)}, nil }

func TestOwnCodecServesATypeThatJSONWouldEmpty(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with func(tiered.Config[int, opaque]) *tiered.Cache[int, opaque]) {
		c := with(tiered.Config[int, opaque]{Codec: opaqueCodec{}})
		noError(t, c.Set(t.Context(), 1, opaque{3}))
		got, err := c.Get(t.Context(), 1)
		noError(t, err)
		equal(t, "the value", got, opaque{3})
	})
}

func TestValueThatCannotBeEncodedFailsOnlyItsKey(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with func(tiered.Config[int, any]) *tiered.Cache[int, any]) {
		c := with(tiered.Config[int, any]{Codec: json.New[any](), LoadMany: func(context.Context, []int) (map[int]any, error) {
			return map[int]any{1: 1, 2: math.NaN()}, nil
		}})
		for range 2 { // The second call would hang if the first had kept a lease.
			got, err := c.GetMany(expiring(t, forever), []int{1, 2})
			wantError(t, err, nil, "Codec.Marshal", "1 of the keys")
			equal(t, "the values", fmt.Sprint(got), "map[1:1]")
		}
	})
}

func TestPanicOrGoexitWhileEncodingIsAnError(t *testing.T) {
	t.Parallel()
	for hook, configure := range map[string]func(*config, func()){
		"Marshal":   func(cfg *config, f func()) { cfg.Codec = textCodec{marshal: func(string) error { f(); return nil }} },
		"Unmarshal": func(cfg *config, f func()) { cfg.Codec = textCodec{unmarshal: func(string) error { f(); return nil }} },
		"Tags":      func(cfg *config, f func()) { cfg.Tags = func(int, string) []string { f(); return nil } },
		"TTLFor":    func(cfg *config, f func()) { cfg.TTLFor = func(int, string) time.Duration { f(); return time.Hour } },
	} {
		for word, crash := range crashes {
			t.Run(hook+"/"+word, func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					cfg := config{Load: new(database).load}
					configure(&cfg, once(crash))
					c := open(t, cfg)
					wantError(t, errorOf(c.Get(t.Context(), 1)), nil, word)
					equal(t, "loads in flight", c.Stats().Limiter.InFlight, 0)
					wantRead(t, c, 1, "row 1 from loader")
				})
			})
		}
	}
}

// crashes are the ways for user code not to return, by a word that their errors have.
var crashes = map[string]func(){"panic": func() { panic("on purpose") }, "Goexit": runtime.Goexit}

// once returns a function that calls f the first time only, however f ends.
func once(f func()) func() {
	var called atomic.Bool
	return func() {
		if !called.Swap(true) {
			f()
		}
	}
}

func TestCrashWhileDecodingAnotherProcessesResultStrandsNobody(t *testing.T) {
	srv := startRedis(t)
	for word, crash := range crashes {
		t.Run(word, func(t *testing.T) {
			db, crash := new(database), once(crash)
			holder := join(t, srv, config{Name: word, Load: db.load})
			waiter := join(t, srv, config{Name: word, Load: db.load, Codec: textCodec{unmarshal: func(string) error { crash(); return nil }}})
			reached, resume := db.pauseNext()
			first := startRead(t, holder, 1)
			receive(t, reached)
			second := startRead(t, waiter, 1)
			redistest.Eventually(t, "a wait for the lease", func() bool { return waiter.Stats().Loads.LeaseWaits == 1 })
			resume()
			wantResult(t, first, "row 1 from loader")
			if got := receive(t, second); !strings.HasPrefix(got, "row 1") && !strings.Contains(got, word) {
				t.Errorf("the waiter got %q, want the row or an error about the %s", got, word)
			}
			wantFresh(t, waiter, 1, "row 1")
		})
	}
}

func TestPanicOnTheCallersGoroutineLeavesTheCacheUsable(t *testing.T) {
	t.Parallel()
	for hook, configure := range map[string]func(*config, func()){
		"Clone": func(cfg *config, f func()) { cfg.Clone = func(v string) string { f(); return v } },
		"LoadContext": func(cfg *config, f func()) {
			cfg.LoadContext = func(ctx context.Context) context.Context { f(); return ctx }
		},
		"Substitute": func(cfg *config, f func()) {
			cfg.Fallback.Substitute = func(_ context.Context, _ int, cause error) (string, error) { f(); return "", cause }
		},
	} {
		t.Run(hook, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				cfg := config{Load: failing(2, new(database).load)}
				calls := 0
				configure(&cfg, func() {
					if calls++; calls == 2 { // In the middle of a batch.
						panic(hook)
					}
				})
				c := open(t, cfg)
				func() {
					defer func() { equal[any](t, "the panic", recover(), hook) }()
					for range 2 {
						_, _ = c.GetMany(t.Context(), []int{0, 1, 2})
					}
				}()
				for key := range 2 {
					got, err := c.Get(expiring(t, forever), key)
					noError(t, err)
					equal(t, "the value", got, row(key))
				}
			})
		})
	}
}

// failing returns load with one key that always fails.
func failing(bad int, load func(context.Context, int) (string, error)) func(context.Context, int) (string, error) {
	return func(ctx context.Context, key int) (string, error) {
		if key == bad {
			return "", errDatabase
		}
		return load(ctx, key)
	}
}

func TestValuesStayOutOfErrorsLogsAndStats(t *testing.T) {
	srv := startRedis(t)
	const secret = "s3cret"
	errCodec := errors.New("cannot read " + secret)
	quote, panics := func(string) error { return errCodec }, func(string) error { panic(errCodec) }
	for name, codec := range map[string]textCodec{
		"Marshal": {marshal: quote}, "Unmarshal": {unmarshal: quote}, "panic": {unmarshal: panics},
	} {
		t.Run(name, func(t *testing.T) {
			db, shown := new(database), new(bytes.Buffer)
			db.write(1, secret)
			wantRead(t, join(t, srv, config{Name: name, Load: db.load}), 1, secret+" from loader")
			p := join(t, srv, config{Name: name, Load: db.load, Codec: codec, Logger: slog.New(slog.NewTextHandler(shown, &slog.HandlerOptions{Level: slog.LevelDebug}))})
			db.write(2, secret)
			ctx := t.Context()
			errs := []error{errorOf(p.Get(ctx, 2)), errorOf(p.GetMany(ctx, []int{1, 2})), errorOf(p.Warm(ctx, stream(2, 3), tiered.WarmOptions{})), p.Set(ctx, 1, secret)}
			for _, err := range errs {
				wantError(t, err, nil, name)
			}
			if name != "panic" {
				wantError(t, errs[0], errCodec)
			}
			stats := p.Stats()
			noError(t, errors.Join(p.Close(), p.store.Close()))
			if text := fmt.Sprintf("%v %+v %+v %+v", shown, errs, stats, *stats.L2); strings.Contains(text, secret) {
				t.Errorf("the value is in: %.300s", text)
			}
		})
	}
}
