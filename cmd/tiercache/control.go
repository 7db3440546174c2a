package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// control is a cache's control key, as docs/internals/format.md describes it. It is read with plain
// commands, because the store's scripts would also repair it, and looking must change nothing.
type control struct {
	format.Generations
	server   *server
	names    format.Names
	tagCount int64
}

func (s *server) readControl(ctx context.Context, cache string) (*control, error) {
	c := &control{server: s, names: format.NamesOf(s.prefix, cache)}
	f, err := s.fields(ctx, c.names.Control, "format", "tags", "latest", "floor", "cleared", "tagfloor")
	if err != nil {
		return nil, err
	}
	c.tagCount, _ = strconv.ParseInt(f[1], 10, 64)
	if c.Generations, err = format.ParseGenerations(strings.Join(f[2:], " ")); err != nil || f[0] != strconv.Itoa(format.Version) {
		return nil, fmt.Errorf("the control key of %s is damaged, or a later release wrote it", cache)
	}
	return c, nil
}

// invalidatedBy says what has made e a miss for every reader, or returns "".
func (c *control) invalidatedBy(ctx context.Context, e format.Entry) (string, error) {
	switch {
	case e.Generation < c.Cleared:
		return "a clear", nil
	case e.Generation < c.Floor:
		return "a restart of Redis, or the loss of the control key", nil
	case len(e.Tags) == 0:
		return "", nil
	case slices.Contains(e.Tags, format.AnyTag) && e.Generation < c.Latest:
		return "a tag, since any tag ends this entry", nil
	}
	remembered, err := c.tagsRememberedAfter(ctx)
	if err != nil {
		return "", err
	}
	if e.Generation < remembered {
		return "the loss of the record of its tags", nil
	}
	for _, tag := range e.Tags {
		generation, err := c.lastInvalidation(ctx, format.TagName(tag))
		if err != nil || e.Generation < generation {
			return "its tag with the hash " + format.TagName(tag), err
		}
	}
	return "", nil
}

// tagsRememberedAfter returns the generation after which Redis has every invalidated tag.
func (c *control) tagsRememberedAfter(ctx context.Context) (int64, error) {
	if size, err := c.server.ZCard(ctx, c.names.Tags).Result(); err != nil || size != c.tagCount {
		return c.Latest + 1, err
	}
	archive, err := c.server.fields(ctx, c.names.Archive, "upto", "floor")
	if err != nil || archive[0] != strconv.FormatInt(c.TagFloor, 10) {
		return c.TagFloor, err
	}
	return strconv.ParseInt(archive[1], 10, 64)
}

// lastInvalidation returns the generation of the named tag in the table or the archive, or 0.
func (c *control) lastInvalidation(ctx context.Context, name string) (int64, error) {
	if score, err := c.server.ZScore(ctx, c.names.Tags, name).Result(); !errors.Is(err, redis.Nil) {
		return int64(score), err
	}
	split := max(len(name)-4, 0)
	bucket, err := c.server.fields(ctx, c.names.Archive, name[split:])
	var generation int64
	for record := range strings.SplitSeq(bucket[0], ",") {
		if digits, ok := strings.CutPrefix(record, name[:split]+":"); ok {
			generation, _ = strconv.ParseInt(digits, 10, 64)
		}
	}
	return generation, err
}
