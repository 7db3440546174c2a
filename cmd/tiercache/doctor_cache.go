package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const trialKey, trialTag = "key", "tag"

// trialProcess is a store and a cache, as one process of a service has them.
type trialProcess struct {
	store *l2.Store
	cache *tiered.Cache[string, string]
}

// tryCache has two stores share a cache. That shows what single commands cannot, such as
// a proxy that sends a subscription and a message to different servers.
func (s *server) tryCache(ctx context.Context, name string) (findings []finding) {
	names := format.NamesOf(s.prefix, name)
	defer func() { // This runs once the stores are closed, and cannot write the keys again.
		for _, own := range []string{names.Entry + trialKey, names.Control, names.Tags, names.Unstored} {
			if err := s.Del(context.WithoutCancel(ctx), own).Err(); err != nil {
				findings = append(findings, finding{Status: warning, Check: "trial", Detail: withoutSecrets(err), Advice: "Delete " + own + ", or let it expire."})
				return
			}
		}
	}()

	failed := func(err error) finding {
		return finding{Status: failure, Check: "trial", Detail: withoutSecrets(err), Advice: `See "Other servers" in docs/redis.md.`}
	}
	var processes [2]trialProcess
	for i := range processes {
		p, err := s.startTrialProcess(name)
		if err != nil {
			return []finding{failed(err)}
		}
		defer p.close()
		processes[i] = p
	}
	writer, reader := processes[0], processes[1]

	err := s.shareAndInvalidate(ctx, writer, reader)
	stats := writer.cache.Stats().L2
	switch {
	case err != nil && stats.Problem != "":
		findings = append(findings, failed(fmt.Errorf("the store cannot use this server: %s", stats.Problem)))
	case err != nil:
		findings = append(findings, failed(err))
	default:
		findings = append(findings, finding{Status: passed, Check: "trial", Detail: "Two stores shared a value, and one heard the other invalidate it by key and by tag."})
	}
	for _, limitation := range stats.Limitations {
		findings = append(findings, finding{Status: warning, Check: "limitation", Detail: limitation})
	}
	return findings
}

func (s *server) startTrialProcess(name string) (p trialProcess, err error) {
	if p.store, err = s.newStore(l2.Config{}); err != nil {
		return p, err
	}
	p.cache, err = tiered.New(tiered.Config[string, string]{
		Name: name, TTL: time.Minute, L1: l1.Config{MaxBytes: 1 << 20}, L2: p.store, Logger: slog.New(slog.DiscardHandler),
		Tags: func(string, string) []string { return []string{trialTag} },
	})
	if err != nil {
		_ = p.store.Close()
	}
	return p, err
}

func (p trialProcess) close() {
	_ = p.cache.Close()
	_ = p.store.Close()
}

func (s *server) shareAndInvalidate(ctx context.Context, writer, reader trialProcess) error {
	readerHasValue := func() bool {
		_, found := reader.cache.Peek(ctx, trialKey)
		return found
	}
	for _, p := range []trialProcess{writer, reader} {
		waiting, cancel := context.WithTimeout(ctx, s.timeout)
		err := p.cache.WaitReady(waiting)
		cancel()
		if err != nil {
			return err
		}
	}
	for _, invalidate := range []func() error{
		func() error { return writer.cache.Invalidate(ctx, trialKey) },
		func() error { return writer.cache.InvalidateTags(ctx, trialTag) },
	} {
		if err := s.deliver(ctx, writer.store, func() error { return writer.cache.Set(ctx, trialKey, "value") }); err != nil {
			return err
		}
		if !s.eventually(ctx, readerHasValue) {
			return fmt.Errorf("a value that one store had set did not reach another within %v", s.timeout)
		}
		if err := s.deliver(ctx, writer.store, invalidate); err != nil {
			return err
		}
		if !s.eventually(ctx, func() bool { return !readerHasValue() }) {
			return fmt.Errorf("an invalidation did not reach another store within %v", s.timeout)
		}
	}
	return nil
}

// eventually reports whether condition comes true within the timeout.
func (s *server) eventually(ctx context.Context, condition func() bool) bool {
	for deadline := time.Now().Add(s.timeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}
