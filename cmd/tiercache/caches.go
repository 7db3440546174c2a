package main

import (
	"context"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/redis/format"
)

type cachesCmd struct{}

type cacheList struct {
	Caches []cacheSummary `json:"caches"`

	ifNone string
	now    time.Time
}

type cacheSummary struct {
	Name      string         `json:"name"`
	ClearedAt time.Time      `json:"cleared_at,omitzero"`
	Filter    *filterSummary `json:"filter,omitempty"`
	Problem   string         `json:"problem,omitempty"`
}

type filterSummary struct {
	Keys    int64     `json:"keys"`
	BuiltAt time.Time `json:"built_at"`
}

func (cachesCmd) Run(ctx context.Context, t *target, con *console) error {
	s, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	found, err := s.list(ctx, cacheKind)
	if err != nil {
		return fmt.Errorf("scanning for caches: %w", err)
	}
	list := cacheList{Caches: []cacheSummary{}, ifNone: found.describe(cacheKind, s.prefix)}
	for _, name := range found[s.prefix] {
		summary, err := s.summarize(ctx, name)
		if err != nil {
			summary.Problem = withoutSecrets(err)
		}
		list.Caches = append(list.Caches, summary)
	}
	if list.now, err = s.now(ctx, s.prefix); err != nil {
		return err
	}
	return con.print(list)
}

func (s *server) summarize(ctx context.Context, cache string) (cacheSummary, error) {
	summary := cacheSummary{Name: cache}
	control, err := s.readControl(ctx, cache)
	if err != nil {
		return summary, err
	}
	summary.ClearedAt = timeOf(control.Cleared)
	raw, err := s.GetRange(ctx, control.names.Filter, 0, format.FilterHeadLen-1).Result()
	if head := format.ParseFilterHead(raw); head.ID != 0 {
		summary.Filter = &filterSummary{head.Scanned, timeOf(head.BuiltAt)}
	}
	return summary, err
}

func (l cacheList) text() string {
	if len(l.Caches) == 0 {
		return l.ifNone
	}
	var t table
	t.row("CACHE\tLAST CLEARED\tFILTER")
	for _, c := range l.Caches {
		cleared, filter := "never", "none"
		if !c.ClearedAt.IsZero() {
			cleared = relative(c.ClearedAt, l.now)
		}
		if c.Filter != nil {
			filter = fmt.Sprintf("built %s, from %s", relative(c.Filter.BuiltAt, l.now), count(int(c.Filter.Keys), "key"))
		}
		if c.Problem != "" {
			cleared, filter = "unknown", "unknown: "+c.Problem
		}
		t.row("%s\t%s\t%s", c.Name, cleared, filter)
	}
	return t.String()
}
