package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// site is a kind with two caches: rows, and pages that each hold the row with their key.
// A request is for the pages if its key begins with protocol.Page.
type site struct {
	taggedPages bool // A page has its key's text as a tag.
	replicaLag  time.Duration
}

func (s site) open(request protocol.Request) (handler, error) {
	store, err := l2.New(redis.NewClient(&redis.Options{Addr: request.Options.Addr}), l2.Config{Timeout: 10 * time.Second, LeaseTTL: time.Minute})
	if err != nil {
		return nil, err
	}
	newDriver := func() *driver[int, string] {
		return &driver[int, string]{store: store, db: &database[int, string]{parseKey: strconv.Atoi}}
	}
	rows, pages := newDriver(), newDriver()
	if err := errors.Join(rows.db.setRows(request.Rows), pages.db.setRows(nil)); err != nil {
		return nil, err
	}

	cfg := tiered.Config[int, string]{
		Name: cacheName, L2: store, Load: rows.db.load, ReplicaLag: s.replicaLag,
		TTL: time.Hour, NotFoundTTL: time.Hour, LoadTimeout: time.Hour, L1: l1.Config{TTL: time.Hour},
	}
	if rows.cache, err = tiered.New(cfg); err != nil {
		return nil, err
	}
	cfg.Name = "pages"
	cfg.Load = func(ctx context.Context, key int) (string, error) {
		row, err := rows.cache.Get(ctx, key)
		_, _ = pages.db.load(ctx, key) // It has no rows, but counts and holds the build.
		return row, err
	}
	if s.taggedPages {
		cfg.Tags = func(key int, _ string) []string { return []string{strconv.Itoa(key)} }
	}
	if pages.cache, err = tiered.New(cfg); err != nil {
		return nil, err
	}
	return func(request protocol.Request) (protocol.Reply, error) {
		if key, isPage := strings.CutPrefix(request.Key, protocol.Page); isPage {
			request.Key = key
			return pages.handle(request)
		}
		return rows.handle(request)
	}, nil
}
