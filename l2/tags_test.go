package l2_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	controlKey = "tc:{orders}:control"
	tableKey   = "tc:{orders}:tags"
	archiveKey = "tc:{orders}:tags:archive"
	tableSize  = 10_000
)

// tagPerRow gives key 0 no tag, and each other key its own and one that all share.
var tagPerRow = cacheConfig{L1: l1.Config{Disabled: true}, Tags: func(key int, _ string) []string {
	if key == 0 {
		return nil
	}
	return []string{"shared", fmt.Sprint("row ", key)}
}}

func (w *world) tagged(cfg l2.Config) process {
	w.t.Helper()
	return w.ready(w.Client(), cfg, tagPerRow)
}

var lastUnrelatedTag atomic.Int64

// storm invalidates n tags that no value has, and that were never used before.
func (p process) storm(n int) {
	p.t.Helper()
	tags := make([]string, n)
	for i := range tags {
		tags[i] = strconv.FormatInt(lastUnrelatedTag.Add(1), 10)
	}
	must(p.t, p.InvalidateTags(p.t.Context(), tags...))
}

// load has p load the keys, and then changes every row.
func (w *world) load(p process, keys ...int) {
	w.t.Helper()
	for _, key := range keys {
		p.want(key, fmt.Sprint("v", w.version.Load(), " from loader"))
	}
	w.version.Add(1)
}

func TestOldEntryFallsToItsOwnTagAlone(t *testing.T) {
	// The tag is then in the table, in the archive, and gone from every mirror too.
	for _, others := range []int{1000, tableSize + 1000, 2*tableSize + 1000} {
		t.Run(fmt.Sprint("after ", others, " others"), func(t *testing.T) {
			w := newWorld(t)
			writer, running := w.tagged(l2.Config{}), w.ready(w.Client(), l2.Config{}, strict(tagPerRow))
			w.load(writer, 1, 2, 3, 4)
			must(t, writer.InvalidateTags(t.Context(), "row 1", "row 2", "row 3"))
			writer.storm(others)
			for i, p := range []process{writer, running, w.tagged(l2.Config{})} {
				p.want(i+1, "v1 from loader")
				p.want(i+1, "v1 from l2")
				p.want(4, "v0 from l2")
				wantEqual(t, "ForgottenTagMisses", p.Stats().L2.ForgottenTagMisses, 0)
			}
			wantEqual(t, "the size of the table", w.Do("ZCARD", tableKey), any(int64(min(others+3, tableSize))))
		})
	}
}

func strict(cfg cacheConfig) cacheConfig {
	cfg.Strict = true
	return cfg
}

func TestTagThatIsInvalidatedAgainCountsFromTheLastTime(t *testing.T) {
	w := newWorld(t)
	p := w.tagged(l2.Config{})
	for range 2 {
		w.load(p, 1)
		must(t, p.InvalidateTags(t.Context(), "row 1"))
		p.storm(tableSize + 1)
	}
	w.tagged(l2.Config{}).want(1, "v2 from loader")
}

func TestAnswerOfALookupIsKeptUntilTheTagChanges(t *testing.T) {
	w := newWorld(t)
	writer := w.tagged(l2.Config{})
	w.load(writer, 1, 2)
	writer.storm(1000)
	client := w.Client()
	tp := record(t, client)
	p := w.ready(client, l2.Config{}, strict(tagPerRow))
	for range 3 {
		p.want(1, "v0 from l2")
		p.want(2, "v0 from l2")
	}
	wantEqual(t, "lookups", len(tp.of("tags")), 2)

	must(t, writer.InvalidateTags(t.Context(), "row 1", "row 2"))
	p.want(1, "v1 from loader")
	writer.storm(2*tableSize + 1000) // The mirror forgets the tag, and must forget the answer too.
	p.want(2, "v1 from loader")
}

func TestFewTagsNeedNoLookup(t *testing.T) {
	w := newWorld(t)
	writer := w.tagged(l2.Config{})
	w.load(writer, 1, 2)
	must(t, writer.InvalidateTags(t.Context(), "row 1"))
	writer.storm(100)
	client := w.Client()
	tp := record(t, client)
	p := w.ready(client, l2.Config{}, tagPerRow)
	p.want(1, "v1 from loader")
	p.want(2, "v0 from l2")
	wantEqual(t, "lookups", len(tp.of("tags")), 0)
}

func TestPastMaxTagsTheOldestEntriesAreMissesAndAreCounted(t *testing.T) {
	w, cfg := newWorld(t), l2.Config{MaxTags: 12_000}
	writer := w.tagged(cfg)
	w.load(writer, 0, 1, 2)
	must(t, writer.InvalidateTags(t.Context(), "row 1"))
	writer.storm(cfg.MaxTags - 1)
	w.tagged(cfg).want(2, "v0 from l2")

	w.load(writer, 3)
	writer.storm(3000)
	p := w.tagged(cfg)
	p.want(0, "v0 from l2")
	p.want(3, "v1 from l2")
	wantEqual(t, "ForgottenTagMisses", p.Stats().L2.ForgottenTagMisses, 0)
	p.want(2, "v2 from loader")
	wantEqual(t, "ForgottenTagMisses", p.Stats().L2.ForgottenTagMisses, 1)
	p.want(1, "v2 from loader")
}

func TestLosingAnyRecordOfTagsRevivesNothing(t *testing.T) {
	for name, damage := range map[string][]any{
		"the archive is evicted":    {"DEL", archiveKey},
		"the archive is replaced":   {"SET", archiveKey, "junk"},
		"its head is damaged":       {"HDEL", archiveKey, "floor"},
		"the table is evicted":      {"DEL", tableKey},
		"the control key is lost":   {"DEL", controlKey},
		"the table is cut by a few": {"ZPOPMAX", tableKey, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			writer := w.tagged(l2.Config{})
			w.load(writer, 1, 2, 3, 4)
			must(t, writer.InvalidateTags(t.Context(), "row 1", "row 2"))
			writer.storm(tableSize + 1)
			must(t, writer.InvalidateTags(t.Context(), "row 3", "row 4"))
			p := w.tagged(l2.Config{})
			w.Do(damage...)
			p.want(1, "v1 from loader")
			p.want(3, "v1 from loader")

			writer.storm(1000) // A new archive begins.
			p = w.tagged(l2.Config{})
			p.want(2, "v1 from loader")
			p.want(4, "v1 from loader")
		})
	}
}

func TestTagsAreArchivedForTheLongestLifetimeAmongTheReaders(t *testing.T) {
	w := newWorld(t)
	brief, err := tiered.New(cacheConfig{Name: "orders", TTL: time.Millisecond, Strict: true, L2: w.newStore(w.Client(), l2.Config{})})
	must(t, err)
	defer brief.Close()
	must(t, brief.WaitReady(patient(t)))
	p := process{Cache: brief, t: t}
	p.storm(tableSize)
	time.Sleep(5 * time.Millisecond)
	p.storm(100)
	wantEqual(t, "archives of tags that no entry needs", w.Do("EXISTS", archiveKey), any(int64(0)))

	w.tagged(l2.Config{}) // Its entries are fresh for an hour, and stale for ten minutes.
	p.storm(1000)
	if left := w.Client().TTL(t.Context(), archiveKey).Val(); left < 69*time.Minute || left > 71*time.Minute {
		t.Errorf("the archive expires in %v, want 70m", left)
	}
}

// listings is a hook that counts the tags in the replies to reads of control keys.
type listings struct {
	spy
	reads, tags, mostInATrip atomic.Int64
}

func (l *listings) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		var tags int64
		for _, cmd := range cmds {
			if reply, ok := cmd.(*redis.StringSliceCmd); ok && slices.Contains(cmd.Args(), any("read")) && len(reply.Val()) > 0 {
				tags += int64(len(strings.Fields(reply.Val()[0]))-4) / 2
				l.reads.Add(1)
			}
		}
		l.tags.Add(tags)
		l.mostInATrip.Store(max(l.mostInATrip.Load(), tags))
		return err
	}
}

func TestNewProcessListsLittleWhateverTheHistory(t *testing.T) {
	w, listed := newWorld(t), new(listings)
	open := func(store *l2.Store) (caches []process) {
		for i := range 12 {
			c, err := tiered.New(cacheConfig{Name: fmt.Sprint("cache", i), TTL: time.Hour, L2: store})
			must(t, err)
			t.Cleanup(func() { must(t, c.Close()) })
			caches = append(caches, process{Cache: c, t: t})
		}
		for _, c := range caches {
			must(t, c.WaitReady(patient(t)))
		}
		return caches
	}
	for i, c := range open(w.newStore(w.Client(), l2.Config{})) {
		c.storm(max(500, i/11*tableSize))
	}
	client := w.Client()
	client.AddHook(listed)
	open(w.newStore(client, l2.Config{}))
	if most := listed.mostInATrip.Load(); most > 4096 || listed.reads.Load() < 12 {
		t.Errorf("%d reads listed up to %d tags in a round trip, want at most 4096", listed.reads.Load(), most)
	}
}

func TestTagsThatTheFeedBringsAreNotListedAgain(t *testing.T) {
	w, listed := newWorld(t), new(listings)
	writer, client := w.plain(), w.Client()
	client.AddHook(listed)
	p := w.ready(client, l2.Config{}, cacheConfig{L1: l1.Config{Disabled: true}})
	writer.storm(100)
	before := listed.reads.Load()
	redistest.Eventually(t, "reads of the control key", func() bool {
		p.read(1) // That of an idle cache gets only a glance.
		return listed.reads.Load() >= before+2
	})
	wantEqual(t, "tags listed", listed.tags.Load(), 0)
}

func TestTagsThatCameDuringAGapCount(t *testing.T) {
	for _, others := range []int{10, 1000} { // They are listed, or they are too many.
		t.Run(fmt.Sprint("among ", others), func(t *testing.T) {
			w, cfg := newWorld(t), tagPerRow
			cfg.L1 = l1.Config{TTL: time.Hour}
			writer, p := w.tagged(l2.Config{}), w.ready(w.Client(), l2.Config{}, cfg)
			w.load(p, 1, 2)
			p.store.SetBypass(true)
			redistest.Eventually(t, "the feed to close", func() bool { return w.Client().PubSubNumSub(t.Context(), "tc:feed:0").Val()["tc:feed:0"] == 1 })
			must(t, writer.InvalidateTags(t.Context(), "row 1"))
			writer.storm(others)
			p.store.SetBypass(false)
			redistest.Eventually(t, "the new row", func() bool { return strings.HasPrefix(p.read(1), "v1") })
			must(t, p.WaitReady(patient(t)))
			wantEqual(t, "the other row is kept", strings.HasPrefix(p.read(2), "v0"), true)
		})
	}
}

func TestTagsOfOneRoundTripShareAScript(t *testing.T) {
	const callers = 200
	w := newWorld(t)
	client := w.Client()
	tp := record(t, client)
	p := w.ready(client, l2.Config{}, cacheConfig{})
	before := len(tp.of("control"))
	w.Freeze()
	done := make(chan error)
	for i := range callers {
		go func() { done <- p.InvalidateTags(t.Context(), strconv.Itoa(i)) }()
	}
	redistest.Eventually(t, "every call to begin", func() bool { return p.Stats().L2.JournalDepth == callers })
	w.Thaw()
	for range callers {
		must(t, <-done)
	}
	if calls := len(tp.of("control")) - before; calls > callers/2 {
		t.Errorf("%d tags took %d scripts, want far fewer", callers, calls)
	}
	wantEqual(t, "the size of the table", w.Do("ZCARD", tableKey), any(int64(callers)))
}

func TestOldEntriesAreCheckedUnderTheManualsACLOnAFullRedis(t *testing.T) {
	w := newWorld(t)
	writer := w.tagged(l2.Config{})
	w.load(writer, 1, 2)
	must(t, writer.InvalidateTags(t.Context(), "row 1"))
	writer.storm(1000)
	harness.SetUser(w.Server, harness.DocumentedACL(t)...)
	opts := w.Options()
	opts.Username, opts.Password = "app", "secret"
	client := redis.NewClient(opts)
	t.Cleanup(func() { _ = client.Close() })
	p := w.ready(client, l2.Config{}, tagPerRow)
	w.Do("CONFIG", "SET", "maxmemory", "1")
	p.want(2, "v0 from l2")
	p.want(1, "v1 from loader")
}

func TestOldEntryIsLoadedAgainWithoutZSCORE(t *testing.T) {
	w := newWorld(t)
	writer := w.tagged(l2.Config{})
	w.load(writer, 1, 2)
	must(t, writer.InvalidateTags(t.Context(), "row 1"))
	writer.storm(1000)
	p := w.tagged(l2.Config{})
	w.Do("ACL", "SETUSER", "default", "-zscore")
	p.want(1, "v1 from loader")
	p.want(2, "v1 from loader")
}

func TestOldEntryIsNotServedIfItsTagsCannotBeLookedUp(t *testing.T) {
	w := newWorld(t)
	writer := w.tagged(l2.Config{})
	w.load(writer, 0, 1)
	must(t, writer.InvalidateTags(t.Context(), "row 1"))
	writer.storm(1000)
	p := w.tagged(l2.Config{})
	w.Do("ACL", "SETUSER", "default", "-evalsha", "-eval")
	p.want(0, "v0 from l2")
	p.want(1, "v1 from loader")
}

func TestClearHasOnlyItsOwnControlKeyReadAgain(t *testing.T) {
	const clears = 30
	w := newWorld(t)
	writer, client := w.plain(), w.Client()
	tp := record(t, client)
	p := w.ready(client, l2.Config{}, cacheConfig{})
	other, err := tiered.New(cacheConfig{Name: "other", TTL: time.Hour, L2: p.store})
	must(t, err)
	defer other.Close()
	must(t, other.WaitReady(patient(t)))
	reads := func(key string) int {
		return len(slices.DeleteFunc(tp.of("control"), func(c scriptCall) bool { return c.args[3] != key }))
	}
	before, began := reads("tc:{other}:control"), time.Now()
	for range clears {
		seen := reads(controlKey)
		must(t, writer.Clear(t.Context()))
		redistest.Eventually(t, "a read of the control key", func() bool { return reads(controlKey) > seen })
	}
	if got, most := reads("tc:{other}:control")-before, 5+int(time.Since(began).Seconds()); got > most {
		t.Errorf("the other cache's key was read %d times, want at most %d", got, most)
	}
}
