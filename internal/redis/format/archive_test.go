package format_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

const (
	archiveKey = "tc:{orders}:tags:archive"
	// The tag "user:9" is 9d9c9321dfebc4bd, which gives these two parts.
	bucketOfUser9, restOfUser9 = "c4bd", "9d9c9321dfeb"
)

func TestArchiveIsRead(t *testing.T) {
	const trimmed = past + 5 // The entry's generation is before this.
	for name, c := range map[string]struct {
		upTo, floor int64
		rest, want  string
	}{
		"with the tag":              {trimmed, past, restOfUser9, "loaded from loader"},
		"with another tag":          {trimmed, past, "1" + restOfUser9[1:], "paid from l2"},
		"with a shorter name":       {trimmed, past, restOfUser9[1:], "paid from l2"},
		"that has forgotten enough": {trimmed, trimmed, "1", "loaded from loader"},
		"that lags the table":       {trimmed - 1, past, "1", "loaded from loader"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.stock()
			s.server.Do("DEL", tagsKey)
			s.server.Do("HSET", controlKey, "latest", trimmed, "tagfloor", trimmed, "tags", 0)
			s.server.Do("HSET", archiveKey, "upto", c.upTo, "floor", c.floor, "added", 1, "forgotten", 0,
				bucketOfUser9, fmt.Sprintf(",%s:%d", c.rest, trimmed))
			s.openAndWait()
			s.want(42, c.want)
		})
	}
}

func TestArchiveIsWritten(t *testing.T) {
	s, ctx := newShop(t), t.Context()
	s.openAndWait()
	field := func(key, name string) string { return s.rdb.HGet(ctx, key, name).Val() }
	start := field(controlKey, "latest")
	s.must(s.InvalidateTags(ctx, "user:9"))
	generation := field(controlKey, "latest")
	others := make([]string, 11_000)
	for i := range others {
		others[i] = strconv.Itoa(i)
	}
	s.must(s.InvalidateTags(ctx, others[:10_000]...))
	wantEqual(t, archiveKey, s.rdb.HGetAll(ctx, archiveKey).Val(), map[string]string{
		"upto": generation, "floor": start, "added": "1", "forgotten": "0", bucketOfUser9: "," + restOfUser9 + ":" + generation,
	})
	s.must(s.InvalidateTags(ctx, others[10_000:]...))
	if ends := field(archiveKey, "block:1000"); ends <= generation || ends > field(archiveKey, "upto") || strings.Trim(ends, "0123456789") != "" {
		t.Errorf("the first block ends at %q, want a generation after %s", ends, generation)
	}
}
