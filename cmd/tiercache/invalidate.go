package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/l2"
)

const (
	// batchSize is how many keys or tags are delivered before the next are sent. It is far
	// below MaxJournal, so that a failing Redis cannot turn a list of keys into a Clear.
	batchSize = 5000
	// maxKeyLen is the library's limit on a key's text.
	maxKeyLen = 1024

	retryAdvice = `It is safe to run the command again. "tiercache doctor" may say what is wrong.`
	keyAdvice   = "Give a key without the prefix and the cache's name, and not as a pattern.\n" +
		"Join a struct's fields with colons, as in 7:42. Inside a field, write % as %25 and a colon as %3A."
)

// delivery is a write that Redis has acknowledged.
type delivery struct {
	Cache   string `json:"cache"`
	Keys    int    `json:"keys,omitempty"`
	Tags    int    `json:"tags,omitempty"`
	Cleared bool   `json:"cleared,omitempty"`
	// Entries is how many of the keys Redis had. None is a sign that their text is wrong.
	// It is nil if they could not be counted.
	Entries *int64 `json:"entries,omitempty"`
	// Inputs is how many keys of their inputs were invalidated too, if that was asked for.
	Inputs *int `json:"inputs,omitempty"`
	// OtherReadings is how many more were sent, for those with spaces or quotes around them.
	OtherReadings int `json:"other_readings,omitempty"`
}

func (d delivery) text() string {
	var text string
	switch {
	case d.Cleared:
		text = fmt.Sprintf("Cleared %s.", d.Cache)
	case d.Tags > 0:
		text = fmt.Sprintf("Invalidated %s of %s.", count(d.Tags, "tag"), d.Cache)
	default:
		text = fmt.Sprintf("Invalidated %s of %s.", count(d.Keys, "key"), d.Cache)
	}
	if d.Entries != nil {
		text += fmt.Sprintf(" Redis had an entry for %d.", *d.Entries)
		if *d.Entries == 0 {
			text += "\nIf you expected any, check the keys' texts. " + keyAdvice
		}
	}
	if d.Inputs != nil {
		text += fmt.Sprintf("\nInvalidated %s that Redis listed for them.", count(*d.Inputs, "input"))
	}
	if d.OtherReadings > 0 {
		text += "\nThose with spaces or quotes around them were invalidated both with and without them."
	}
	return text
}

type invalidateCmd struct {
	Cache string   `arg:"" help:"The cache's name."`
	Keys  []string `arg:"" optional:"" help:"The keys' texts, such as 42, or 7:42 for a struct. Without any, each line of standard input is one. Put -- before a key that starts with a hyphen."`

	WithInputs bool `help:"Also invalidate what the values were built from, in other caches, at any depth."`
}

func (c *invalidateCmd) Run(ctx context.Context, t *target, con *console) error {
	keys := items{noun: "key", maxLen: maxKeyLen}
	if err := keys.read(ctx, c.Keys, con); err != nil {
		return err
	}
	s, err := t.connectTo(ctx, cacheKind, c.Cache)
	if err != nil {
		return err
	}
	defer s.Close()
	var inputs *int
	if c.WithInputs {
		n, err := s.invalidateInputs(ctx, c.Cache, keys.texts)
		if err != nil {
			return err
		}
		inputs = &n
	}
	entries := new(int64)
	err = s.deliverAll(ctx, l2.Config{}, keys, func(store *l2.Store, batch []string) error {
		// A shard that is down must not keep the keys of the others from being invalidated.
		if n, err := s.countEntries(ctx, c.Cache, batch); err != nil {
			entries = nil
		} else if entries != nil {
			*entries += n
		}
		return store.Invalidate(ctx, c.Cache, batch...)
	})
	if err != nil {
		return err
	}
	return con.print(delivery{Cache: c.Cache, Keys: keys.given, Entries: entries, Inputs: inputs, OtherReadings: keys.readings - keys.given})
}

func (s *server) countEntries(ctx context.Context, cache string, texts []string) (n int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	start := format.NamesOf(s.prefix, cache).Entry
	replies, err := s.Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, text := range texts {
			p.Exists(ctx, start+text)
		}
		return nil
	})
	for _, reply := range replies {
		n += reply.(*redis.IntCmd).Val()
	}
	return n, err
}

// tagLimit is the flag of the commands that invalidate tags.
type tagLimit struct {
	MaxTags int `placeholder:"N" help:"The services' l2.Config.MaxTags, if they set it."`
}

type invalidateTagsCmd struct {
	Cache string   `arg:"" help:"The cache's name."`
	Tags  []string `arg:"" optional:"" help:"The tags. Without any, each line of standard input is one."`
	Limit tagLimit `embed:""`
}

func (c *invalidateTagsCmd) Run(ctx context.Context, t *target, con *console) error {
	tags := items{noun: "tag", maxLen: maxInput}
	if err := tags.read(ctx, c.Tags, con); err != nil {
		return err
	}
	s, err := t.connectTo(ctx, cacheKind, c.Cache)
	if err != nil {
		return err
	}
	defer s.Close()
	err = s.deliverAll(ctx, l2.Config{MaxTags: c.Limit.MaxTags}, tags, func(store *l2.Store, batch []string) error {
		return store.InvalidateTags(ctx, c.Cache, batch...)
	})
	if err != nil {
		return err
	}
	return con.print(delivery{Cache: c.Cache, Tags: tags.given, OtherReadings: tags.readings - tags.given})
}

type clearCmd struct {
	Cache string `arg:"" help:"The cache's name."`
	Yes   bool   `help:"Do not ask for confirmation."`
}

func (c *clearCmd) Run(ctx context.Context, t *target, con *console) error {
	s, err := t.connectTo(ctx, cacheKind, c.Cache)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := c.confirm(ctx, s, con); err != nil {
		return err
	}
	store, err := s.newStore(l2.Config{})
	if err != nil {
		return err
	}
	defer store.Close()
	if err := s.deliver(ctx, store, func() error { return store.Clear(ctx, c.Cache) }); err != nil {
		return withAdvice(fmt.Errorf("the clear was not confirmed: %w", err), retryAdvice)
	}
	return con.print(delivery{Cache: c.Cache, Cleared: true})
}

func (c *clearCmd) confirm(ctx context.Context, s *server, con *console) error {
	if c.Yes {
		return nil
	}
	if !con.interactive {
		return usagef("standard input is not a terminal, so clear needs --yes")
	}
	fmt.Fprintf(con.errOut, "This empties %s in every process that uses %s.\n"+
		"Its reads then go to the database, up to the limiter's ceiling, and the rest may be refused.\n"+
		"Type the cache's name to go on: ", c.Cache, printable(s.name))
	answer, err := con.read(ctx, func(r io.Reader) (string, error) { return bufio.NewReader(r).ReadString('\n') })
	if err != nil || strings.TrimSpace(answer) != c.Cache {
		return errors.New("nothing was cleared")
	}
	return nil
}

// deliverAll calls write with each batch of the items, until one is not delivered.
func (s *server) deliverAll(ctx context.Context, cfg l2.Config, it items, write func(*l2.Store, []string) error) error {
	store, err := s.newStore(cfg)
	if err != nil {
		return err
	}
	defer store.Close()
	delivered := 0
	for batch := range inBatches(it.texts, batchSize) {
		if err := s.deliver(ctx, store, func() error { return write(store, batch) }); err != nil {
			total := it.readings
			return withAdvice(fmt.Errorf("delivery was not confirmed for %d of %s: %w", total-delivered, count(total, it.noun), err), retryAdvice)
		}
		delivered += len(batch)
	}
	return nil
}

// deliver makes a write, and waits until Redis has acknowledged it. The write alone
// would succeed with Redis down, by leaving it in the journal.
func (s *server) deliver(ctx context.Context, store *l2.Store, write func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := write(); err != nil {
		return err
	}
	wait := s.timeout
	if _, ok := s.UniversalClient.(*redis.ClusterClient); ok {
		wait *= 2 // The store may spend one timeout on asking a frozen node for the slots.
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := store.Flush(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New(strings.Replace(err.Error(), "\n"+context.DeadlineExceeded.Error(), fmt.Sprintf("\nThe wait ended after %v.", wait), 1))
	}
	return err
}
