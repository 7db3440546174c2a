package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	cacheName = "rows"
	// timeout bounds each call. Only a real fault reaches it, even on a busy machine.
	timeout = 30 * time.Second
)

// driver is a cache with its store and its database. The process ends without
// closing them.
type driver[K comparable, V any] struct {
	cache *tiered.Cache[K, V]
	store *l2.Store
	db    *database[K, V]
	flood flood
	// endLookup waits for the lookup that BeginLookup started.
	endLookup func() (protocol.Reply, error)
}

// kind returns a function that opens a cache from K to V.
func kind[K comparable, V any](parseKey func(string) (K, error)) func(protocol.Request) (handler, error) {
	return kindWith[K, V](parseKey, nil)
}

// kindWith is kind with a codec.
func kindWith[K comparable, V any](parseKey func(string) (K, error), codec tiered.Codec[V]) func(protocol.Request) (handler, error) {
	return func(request protocol.Request) (handler, error) {
		d := &driver[K, V]{db: &database[K, V]{parseKey: parseKey}}
		if err := d.db.setRows(request.Rows); err != nil {
			return nil, err
		}
		if err := d.open(request.Options, codec); err != nil {
			return nil, err
		}
		return d.handle, nil
	}
}

// open makes a cache in which nothing expires during a test, and whose filter
// never checks its answers. So only a write can change what a read returns.
func (d *driver[K, V]) open(options protocol.Options, codec tiered.Codec[V]) (err error) {
	client := redis.NewClient(&redis.Options{Addr: options.Addr, Username: options.User, Password: options.User})
	d.store, err = l2.New(client, l2.Config{Timeout: 10 * time.Second, LeaseTTL: time.Minute})
	if err != nil {
		return err
	}
	cfg := tiered.Config[K, V]{
		Name: cacheName, L2: d.store, Load: d.db.load, Tags: d.db.tags, Codec: codec,
		TTL: time.Hour, NotFoundTTL: time.Hour, LoadTimeout: time.Hour, L1: l1.Config{TTL: time.Hour},
	}
	if options.Filter {
		cfg.Bloom = &bloom.Config[K]{Keys: d.db.keys, Capacity: 250_000, VerifyRate: -1}
	}
	d.cache, err = tiered.New(cfg)
	return err
}

func (d *driver[K, V]) handle(request protocol.Request) (reply protocol.Reply, err error) {
	var key K
	if request.Key != "" {
		if key, err = d.db.parseKey(request.Key); err != nil {
			return reply, err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	switch request.Op {
	case protocol.Lookup:
		return d.lookup(key)
	case protocol.Set:
		r, _ := d.db.row(key)
		err = d.cache.Set(ctx, key, r.value)
	case protocol.Invalidate:
		err = d.cache.Invalidate(ctx, key)
	case protocol.InvalidateTags:
		err = d.cache.InvalidateTags(ctx, request.Tags...)
	case protocol.Clear:
		err = d.cache.Clear(ctx)
	case protocol.WaitReady:
		err = d.cache.WaitReady(ctx)
	case protocol.StoreInvalidate:
		err = d.store.Invalidate(ctx, cacheName, request.Key)
	case protocol.SetRows:
		err = d.db.setRows(request.Rows)
	case protocol.HoldLoads:
		d.db.hold.Lock()
	case protocol.ResumeLoads:
		d.db.hold.Unlock()
	case protocol.BeginLookup:
		d.endLookup = sync.OnceValues(func() (protocol.Reply, error) { return d.lookup(key) })
		go d.endLookup() //nolint:errcheck // EndLookup gets the same results.
	case protocol.EndLookup:
		return d.endLookup()
	case protocol.Flood:
		err = d.flood.begin(ctx, d.store, request.DSN)
	case protocol.EndFlood:
		d.flood.ended.Store(true)
	case protocol.GetFlood:
		reply.Flood = d.flood.state()
	case protocol.GetCounts:
		reply.Counts = d.counts()
	default:
		err = fmt.Errorf("unexpected operation %q", request.Op)
	}
	return reply, err
}

func (d *driver[K, V]) lookup(key K) (protocol.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	res, err := d.cache.Lookup(ctx, key)
	for ctx.Err() == nil && d.isStoring() {
		time.Sleep(time.Millisecond)
	}
	value := []byte(protocol.Absent)
	if err == nil {
		value, err = json.Marshal(res.Value)
	} else if errors.Is(err, tiered.ErrNotFound) {
		err = nil
	}
	return protocol.Reply{Answer: protocol.Answer{Value: string(value), Source: res.Source.String(), Stale: res.Stale}}, err
}

// isStoring reports whether Redis has yet to take a result. In a release without that field, reads wait for it.
func (d *driver[K, V]) isStoring() bool {
	storing := reflect.ValueOf(d.cache.Stats().Loads).FieldByName("Storing")
	return storing.IsValid() && storing.Int() > 0
}

func (d *driver[K, V]) counts() protocol.Counts {
	stats := d.cache.Stats()
	return protocol.Counts{
		Loads: d.db.loads.Load(), Scans: d.db.scans.Load(),
		LeaseWaits: stats.Loads.LeaseWaits, FeedGaps: stats.L2.FeedGaps, Problem: stats.L2.Problem,
	}
}
