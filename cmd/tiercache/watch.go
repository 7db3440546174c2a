package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redis/format"
)

const resubscribeAfter = time.Second

type watchCmd struct {
	Cache string `arg:"" optional:"" help:"Leave out the other caches."`
}

// event is one line of watch.
type event struct {
	Time time.Time `json:"time"`
	// Event is "key", "tag", "clear", "restart", "generation", "filter-add" or "filter-replace"
	// for a cache, and "listening", "gap" or "unreadable" for the feed.
	Event   string `json:"event"`
	Cache   string `json:"cache,omitempty"`
	Key     *key   `json:"key,omitempty"`
	TagHash string `json:"tag_hash,omitempty"`
	Detail  string `json:"detail,omitempty"`
}

func (e event) text() string {
	subject := cmp.Or(e.TagHash, e.Detail)
	if e.Key != nil {
		subject = e.Key.String()
	}
	return strings.TrimSpace(fmt.Sprintf("%s  %s  %s  %s", e.Time.Format("15:04:05.000Z"), key(cmp.Or(e.Cache, "(feed)")), e.Event, subject))
}

func (c *watchCmd) Run(ctx context.Context, t *target, con *console) error {
	return unlessInterrupted(ctx, c.watch(ctx, t, con))
}

// watch goes on until it is interrupted, through any outage after the first subscription.
func (c *watchCmd) watch(ctx context.Context, t *target, con *console) error {
	s, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	if c.Cache != "" {
		if err := s.require(ctx, cacheKind, c.Cache); err != nil {
			return err
		}
	}

	listening, stop := context.WithCancel(ctx)
	defer stop()
	var printErr error
	emit := func(e event) {
		e.Time = time.Now().UTC()
		if printErr == nil && (c.Cache == "" || e.Cache == "" || e.Cache == c.Cache) {
			if printErr = con.print(e); printErr != nil {
				stop()
			}
		}
	}
	for first := true; ; first = false {
		subscribed, err := s.listen(listening, emit)
		switch {
		case listening.Err() != nil:
			return printErr
		case subscribed:
			emit(event{Event: "gap", Detail: "messages are missed until the feed is back: " + withoutSecrets(err)})
		case first:
			return fmt.Errorf("subscribing to %s: %w", s.feed(), err)
		}
		select {
		case <-time.After(resubscribeAfter):
		case <-listening.Done():
			return printErr
		}
	}
}

// listen emits the events of one subscription, until that fails. go-redis's Channel would
// reconnect in silence, and would not notice a frozen server.
func (s *server) listen(ctx context.Context, emit func(event)) (subscribed bool, err error) {
	feed := s.Subscribe(ctx)
	defer feed.Close()
	defer context.AfterFunc(ctx, func() { _ = feed.Close() })()
	if err := feed.Subscribe(ctx, s.feed()); err != nil {
		return false, err
	}
	for awaitingReply := true; ; {
		received, err := feed.ReceiveTimeout(ctx, s.timeout)
		if errors.Is(err, os.ErrDeadlineExceeded) && !awaitingReply {
			err = feed.Ping(ctx)
		}
		if err != nil {
			return subscribed, err
		}
		awaitingReply = received == nil
		switch received := received.(type) {
		case *redis.Subscription:
			subscribed = true
			emit(event{Event: "listening", Detail: s.feed()})
		case *redis.Message:
			for _, e := range eventsOf(received.Payload) {
				emit(e)
			}
		}
	}
}

func eventsOf(raw string) (events []event) {
	m, err := format.ParseMessage(raw)
	if err != nil {
		return []event{{Event: "unreadable", Detail: err.Error()}}
	}
	if m.Cache == format.NoCache {
		return nil
	}
	switch m.Topic {
	case format.TopicKeys:
		for _, text := range m.Keys {
			events = append(events, event{Event: "key", Key: new(key(text))})
		}
	case format.TopicGeneration:
		events = generationEvents(m.Generations)
	case format.TopicAdded:
		events = []event{{Event: "filter-add", Detail: count(len(m.Added), "key")}}
	case format.TopicFilter:
		events = []event{{Event: "filter-replace"}}
	}
	for i := range events {
		events[i].Cache = m.Cache
	}
	return events
}

func generationEvents(g format.Generations) (events []event) {
	switch {
	case g.Cleared == g.Latest:
		events = []event{{Event: "clear"}}
	case g.Floor == g.Latest:
		events = []event{{Event: "restart", Detail: "older entries are misses, because the cache is new or Redis has lost data"}}
	case len(g.Tags) == 0:
		events = []event{{Event: "generation", Detail: "Redis has failed over, or has lost the table of tags"}}
	}
	for _, tag := range slices.Sorted(maps.Keys(g.Tags)) {
		events = append(events, event{Event: "tag", TagHash: format.TagName(tag)})
	}
	return events
}
