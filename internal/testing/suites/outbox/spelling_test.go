package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

var passesWatch = outbox.Watch{Table: "passes", Cache: "passes", Key: []string{"code"}}

// passes is a cache of the states in the table "passes", by any spelling of their codes.
type passes struct {
	*tiered.Cache[string, string]
	t testing.TB
}

func (p *process) newPasses(name string, tags func(code, state string) []string, changes ...func(*tiered.Config[string, string])) passes {
	w := p.w
	cfg := tiered.Config[string, string]{
		Name: name, TTL: time.Hour, NotFoundTTL: time.Hour, L1: l1.Config{TTL: time.Hour, MaxBytes: 1 << 20}, L2: p.store, Tags: tags,
		Load: func(ctx context.Context, code string) (state string, err error) {
			err = w.db.QueryRowContext(ctx, "SELECT state FROM passes WHERE code = '"+code+"'").Scan(&state)
			if errors.Is(err, sql.ErrNoRows) {
				err = tiered.ErrNotFound
			}
			return state, err
		},
	}
	for _, change := range changes {
		change(&cfg)
	}
	cache, err := tiered.New(cfg)
	must(w.t, err)
	w.t.Cleanup(func() { _ = cache.Close() })
	return passes{cache, w.t}
}

// hold reads until L1 has the state. It is empty for a pass that does not exist.
func (c passes) hold(code, want string) {
	c.t.Helper()
	redistest.Eventually(c.t, fmt.Sprintf("L1 to have %q for pass %q", want, code), func() bool {
		r, err := c.Lookup(c.t.Context(), code)
		return want == "" && errors.Is(err, tiered.ErrNotFound) || err == nil && r.Value == want && r.Source == tiered.SourceL1 && !r.Stale
	})
}

// looseText returns a type of text, a value, and other spellings by which the database finds that.
func (w *world) looseText() (typ, value string, others []string) {
	switch w.dialect {
	case outbox.Postgres:
		w.exec("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
		return "text COLLATE loose", "Jose", []string{"jose", "JOSÉ"}
	case outbox.MySQL:
		return "varchar(20)", "José", []string{"jose", "JOSÉ", "Ĵosė"}
	default:
		return "text COLLATE NOCASE", "José", []string{"josé", "JOSé"}
	}
}

func TestP12EverySpellingThatFindsARowFollowsItsWrites(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		typ, value, others := w.looseText()
		w.exec("CREATE TABLE passes (code "+typ+", state text)", "INSERT INTO passes VALUES ('other', 'valid')")
		w.install()
		// The relay has none of the caches, and all learn of the watches only from the database.
		w.startRelay(options{})
		var caches []passes
		for _, p := range []*process{w.startListener(options{}), w.start(options{bypassed: true})} {
			caches = append(caches, p.newPasses("by-key", nil), p.newPasses("by-expr", nil),
				p.newPasses("by-tag", func(code, _ string) []string { return []string{"pass:" + code} }))
		}
		w.install(outbox.Watch{Table: "passes", Cache: "by-key", Key: []string{"code"}},
			outbox.Watch{Table: "passes", Cache: "by-expr", KeyExpr: []string{"lower({code})"}},
			outbox.Watch{Table: "passes", Cache: "by-tag", Tags: []string{"pass:{code}"}})
		for _, step := range [][2]string{
			{"DELETE FROM passes WHERE state = 'none'", ""},
			{"INSERT INTO passes VALUES ('" + value + "', 'valid')", "valid"},
			{"UPDATE passes SET state = 'revoked' WHERE code <> 'other'", "revoked"},
			{"DELETE FROM passes WHERE code <> 'other'", ""},
		} {
			w.exec(step[0])
			for _, cache := range caches {
				for _, code := range append(others, value) {
					cache.hold(code, step[1])
				}
			}
		}
		caches[0].hold("other", "valid")
		w.exec("INSERT INTO passes VALUES ('" + value + "', 'again')")
		caches[0].hold(value, "again")
		if r, err := caches[0].Lookup(t.Context(), "other"); err != nil || r.Source == tiered.SourceLoader {
			t.Errorf("Another row's write has cost a pass its value: %+v, %v", r, err)
		}
	})
}

func TestP12KeyInAnotherSpellingOfItsTypeIsNotKept(t *testing.T) {
	for typ, code := range map[string]string{"uuid": "0F0E0D0C-0B0A-4908-8706-050403020100", "integer": "007"} {
		t.Run(typ, func(t *testing.T) {
			onEach(t, engines, func(t *testing.T, w *world) {
				testMisspelt(t, w, typ, code)
			})
		})
	}
}

func testMisspelt(t *testing.T, w *world, typ, code string) {
	if typ == "uuid" && w.Name == "MySQL" {
		typ = "char(36)" // It has no such type.
	}
	w.exec("CREATE TABLE passes (code "+typ+", state text)", "INSERT INTO passes VALUES ('"+code+"', 'valid')")
	w.install(passesWatch, outbox.Watch{Table: "passes", Cache: "by-tag", Tags: []string{"pass:{code}"}})
	w.startRelay(options{})
	listener := w.startListener(options{})
	cache := listener.newPasses("passes", nil)
	others := []passes{listener.newPasses("by-tag", func(code, _ string) []string { return []string{"pass:" + code} }), w.start(options{bypassed: true}).newPasses("passes", nil)}
	must(t, cache.WaitReady(t.Context()))
	// The first value is left in Redis by a process that runs no outbox.
	first := w.start(options{stopped: true}).newPasses("passes", nil)
	must(t, first.WaitReady(t.Context()))
	first.hold(code, "valid")
	for _, want := range []string{"revoked", "valid"} {
		w.exec("UPDATE passes SET state = '" + want + "'")
		for _, cache := range append(others, cache) {
			redistest.Eventually(t, "the pass to be "+want, func() bool {
				state, _ := cache.Get(t.Context(), code)
				return state == want
			})
		}
	}
	for _, want := range []string{"revoked", "valid", "lost"} {
		w.exec("UPDATE passes SET state = '" + want + "'")
		must(t, listener.box.Sync(t.Context()))
		for _, cache := range []passes{cache, others[0]} {
			if state, err := cache.Get(t.Context(), code); state != want || err != nil {
				t.Errorf("After Sync the pass is %q, %v; want %q.", state, err, want)
			}
		}
	}
}

func TestKeyThatIsNoMisspeltIntegerIsKept(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE passes (code integer, state text)", "INSERT INTO passes VALUES (7, 'valid'), (-8, 'valid'), ('all', 'valid')")
		p := w.startRelay(options{watches: []outbox.Watch{passesWatch}})
		cache := p.newPasses("passes", nil)
		must(t, cache.WaitReady(t.Context()))
		changeAndRead := func(state string) {
			w.exec("UPDATE passes SET state = '" + state + "' WHERE code = 7")
			redistest.Eventually(t, "a misspelt key to follow", func() bool {
				got, _ := cache.Get(t.Context(), "+7")
				return got == state
			})
		}
		changeAndRead("a")
		for _, code := range []string{"-8", "all"} {
			cache.hold(code, "valid")
		}
		changeAndRead("b")
		for _, code := range []string{"-8", "all"} {
			if r, err := cache.Lookup(t.Context(), code); err != nil || r.Source == tiered.SourceLoader {
				t.Errorf("Key %q was not kept: %+v, %v", code, r, err)
			}
		}
	})
}

func onLoosePasses(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE passes (code text COLLATE NOCASE, state text)", "INSERT INTO passes VALUES ('Walrus', 'valid')")
		w.install(passesWatch)
		test(t, w)
	})
}

func TestFilterHidesNoRowOfAnotherSpelling(t *testing.T) {
	onLoosePasses(t, func(t *testing.T, w *world) {
		cache := w.startRelay(options{}).newPasses("passes", nil, func(cfg *tiered.Config[string, string]) {
			cfg.Bloom = &bloom.Config[string]{Capacity: 1000, VerifyRate: -1, Keys: func(context.Context) iter.Seq2[string, error] {
				return func(yield func(string, error) bool) { yield("Walrus", nil) }
			}}
		})
		w.exec("UPDATE passes SET state = 'new'")
		w.awaitDelivery()
		must(t, cache.WaitReady(t.Context()))
		cache.hold("walrus", "new")
	})
}

func TestListenerWhoseFirstLookFailsLearnsTheSpellingsLater(t *testing.T) {
	onLoosePasses(t, func(t *testing.T, w *world) {
		relay := w.startRelay(options{})
		w.exec("UPDATE passes SET state = 'new'")
		relay.newPasses("passes", nil).hold("WALRUS", "new")
		w.awaitDelivery()
		w.exec("ALTER TABLE tiercache_outbox_watches RENAME TO away")
		p := w.startListener(options{})
		redistest.Eventually(t, "its look to fail", func() bool { return strings.Contains(p.log.String(), "cannot notice") })
		w.exec("ALTER TABLE away RENAME TO tiercache_outbox_watches")
		cache := p.newPasses("passes", nil)
		for _, state := range []string{"valid", "revoked"} {
			w.exec("UPDATE passes SET state = '" + state + "'")
			cache.hold("walrus", state)
		}
	})
}

func TestNoCharacterIsRareWhereOnlyASCIIsCaseIsIgnored(t *testing.T) {
	onLoosePasses(t, func(t *testing.T, w *world) {
		p := w.startRelay(options{})
		cache := p.newPasses("passes", nil)
		cache.hold("ᚠa", "")
		w.exec("INSERT INTO passes VALUES ('ᚠA', 'valid')")
		cache.hold("ᚠa", "valid")
		cache.hold("walrus", "valid")
		w.exec("UPDATE passes SET state = 'revoked' WHERE code = 'ᚠA'")
		cache.hold("ᚠa", "revoked")
		if p.outboxHasWarned() {
			t.Error("The write has cleared the cache.")
		}
	})
}

func TestSyncReachesOtherSpellingsStraightAfterADeploy(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE passes (code text COLLATE NOCASE, state text)", "INSERT INTO passes VALUES ('Walrus', 'valid')")
		w.install()
		w.startRelay(options{})
		p := w.startListener(options{watches: []outbox.Watch{passesWatch}})
		cache := p.newPasses("passes", nil)
		cache.hold("walrus", "valid")
		w.exec("UPDATE passes SET state = 'revoked'")
		must(t, p.box.Sync(t.Context()))
		if state, err := cache.Get(t.Context(), "walrus"); state != "revoked" {
			t.Errorf("After Sync, the pass is %q, %v.", state, err)
		}
	})
}
