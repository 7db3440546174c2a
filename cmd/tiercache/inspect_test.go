package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/codec/zstd"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestInspectTellsEachKindOfEntry(t *testing.T) {
	server, orders, op := setUp(t, func(c *config) { c.Version, c.LoadTimeout = 3, time.Minute })
	orders.load("1")
	if got := op.run("inspect", "orders", "1").want(0, "a value State fresh", "Size 5 bytes Version 3", "Lease none"); strings.Contains(got.stdout, "row 1") {
		t.Errorf("the value was printed unasked:\n%s", got.stdout)
	}
	if got := decode[map[string]any](op.run("inspect", "orders", "1", "--json")); got["state"] != "fresh" || got["value"] != nil {
		t.Errorf("the JSON is %v", got)
	}
	op.run("inspect", "orders", "2").want(0, "Redis has nothing")

	_, _ = orders.GetOrLoad(t.Context(), "absent", func(context.Context) (string, error) { return "", tiered.ErrNotFound })
	harness.AwaitStores(orders)
	op.run("inspect", "orders", "absent", "--value").want(0, "an absence")

	must(orders.GetOrLoad(t.Context(), "loading", func(context.Context) (string, error) {
		op.run("inspect", "orders", "loading").want(0, "a lease alone", "Lease held")
		return "", nil
	}))

	server.Do("SET", "tc:orders:text", "junk")
	server.Do("LPUSH", "tc:orders:list", "junk")
	op.run("inspect", "orders", "text").want(0, "damaged")
	op.run("inspect", "orders", "list").want(0, "damaged")
}

func TestInspectTellsAnEntrysAgeAndFreshness(t *testing.T) {
	_, orders, op := setUp(t)
	began := time.Now()
	orders.load("1")
	got := decode[struct {
		Now        time.Time `json:"now"`
		LoadedAt   time.Time `json:"loaded_at"`
		FreshUntil time.Time `json:"fresh_until"`
	}](op.run("inspect", "orders", "1", "--json"))
	if age := got.Now.Sub(got.LoadedAt); age < 0 || age > time.Since(began)+time.Second {
		t.Errorf("an entry that was just loaded is %v old", age)
	}
	if life := got.FreshUntil.Sub(got.LoadedAt); life < 45*time.Minute || life > time.Hour {
		t.Errorf("an entry with a TTL of an hour is fresh for %v", life)
	}
	op.run("inspect", "orders", "1").want(0, "Loaded "+got.LoadedAt.Format(time.DateOnly), "ago", "Fresh until "+got.FreshUntil.Format(time.DateOnly))
}

func TestInspectSeesAStaleEntry(t *testing.T) {
	_, orders, op := setUp(t, func(c *config) { c.TTL = time.Millisecond })
	orders.load("1")
	redistest.Eventually(t, "a stale entry", func() bool { return strings.Contains(op.run("inspect", "orders", "1").stdout, "stale") })
}

// A tag or a clear leaves the entry in Redis, where it still looks fresh.
func TestInspectAgreesWithAReaderAboutTagsAndClears(t *testing.T) {
	server, orders, op := setUp(t, func(c *config) { c.L1.Disabled = true })
	check := func(key, want string) {
		t.Helper()
		op.run("inspect", "orders", key).want(0, "State "+want)
		redistest.Eventually(t, "the service to agree about "+key, func() bool { return orders.has(key) == (want == "fresh") })
	}
	orders.load("tagged", "other")
	op.run("invalidate-tags", "orders", "tag tagged").want(0, "Invalidated 1 tag of orders.")
	check("tagged", "invalidated by its tag")
	check("other", "fresh")

	var tags strings.Builder // These push the first tag from the table into the archive.
	for i := range 10_001 {
		fmt.Fprintln(&tags, i)
	}
	op.typing(tags.String()).run("invalidate-tags", "orders").want(0)
	check("tagged", "invalidated by its tag")
	check("other", "fresh")
	server.Do("DEL", "tc:{orders}:tags:archive")
	op.run("inspect", "orders", "other").want(0, "invalidated by the loss of the record")

	orders.load("late")
	op.run("clear", "orders", "--yes").want(0)
	check("late", "invalidated by a clear")
}

func TestKeysAndValuesArePrintedAsText(t *testing.T) {
	_, orders, op := setUp(t, func(c *config) { c.Codec = must(zstd.New[string](nil, zstd.Config{})) })
	controls, long := "a\x1b[2J\r\n\u009b\u202e\U000e0001", strings.Repeat("long ", 204)
	orders.load(controls, "\xff", long)
	op.run("inspect", "orders", controls, "--value").want(0, `Key "a\x1b[2J\r\n\u009b\u202e\U000e0001"`, `row a\u001b[2J`)
	if got := decode[map[string]any](op.run("inspect", "orders", controls, "--value", "--json")); got["key"] != controls || got["value"] != "row "+controls {
		t.Errorf("the JSON is %q", got)
	}
	op.run("inspect", "orders", "\xff", "--value").want(0, `Key "\xff"`, "72 6f 77 20 ff")
	op.run("inspect", "orders", "\xff", "--value", "--json").want(0, `"key":"\"\\xff\""`, `"value_base64":"cm93IP8="`)
	op.run("inspect", "orders", long, "--value").want(0, "compressed from 1024", "row long long")
}
