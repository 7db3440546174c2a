package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/codec/zstd"
	"github.com/tiercache/tiercache/internal/redis/format"
)

type inspectCmd struct {
	Cache string `arg:"" help:"The cache's name."`
	Key   string `arg:"" help:"The key's text, such as 42, or 7:42 for a struct. Put -- before a key that starts with a hyphen."`
	Value bool   `help:"Print the value too."`
}

// inspection is what Redis holds for a key. Its times are on Redis's clock.
type inspection struct {
	Cache      string    `json:"cache"`
	Key        key       `json:"key"`
	Kind       string    `json:"kind"` // "value", "absence", "lease", "unreadable" or "none".
	Now        time.Time `json:"now"`
	LeaseUntil time.Time `json:"lease_until,omitzero"`
	*entry
}

// entry is the part of an inspection that only a value or an absence has.
type entry struct {
	State         string    `json:"state"` // "fresh", "stale", "expired" or "invalidated".
	InvalidatedBy string    `json:"invalidated_by,omitempty"`
	LoadedAt      time.Time `json:"loaded_at"`
	FreshUntil    time.Time `json:"fresh_until"`
	KeptUntil     time.Time `json:"kept_until,omitzero"`
	Version       int64     `json:"version"`
	TagHashes     []string  `json:"tag_hashes,omitempty"`
	Bytes         int       `json:"bytes"`
	InflatedBytes int       `json:"inflated_bytes,omitempty"`
	Text          *string   `json:"value,omitempty"`
	Binary        []byte    `json:"value_base64,omitempty"`
	inputTree

	stored format.Entry
	digest uint64
}

func (c *inspectCmd) Run(ctx context.Context, t *target, con *console) error {
	s, err := t.connectTo(ctx, cacheKind, c.Cache)
	if err != nil {
		return err
	}
	defer s.Close()
	found, err := s.inspect(ctx, c.Cache, c.Key, c.Value)
	if text, quoted := unquote(c.Key); quoted && err == nil && found.Kind == "none" {
		found, err = s.inspect(ctx, c.Cache, text, c.Value)
	}
	if err == nil && found.entry != nil {
		reader := treeReader{server: s, opened: map[entryName]bool{}, left: maxShownInputs}
		found.inputTree, err = reader.read(ctx, found)
		if found.InvalidatedBy == "" && found.hasChanged() {
			found.State, found.InvalidatedBy = "invalidated", "an input that has changed"
		}
	}
	if err != nil {
		return err
	}
	return con.print(found)
}

func (s *server) inspect(ctx context.Context, cache, text string, withValue bool) (found inspection, err error) {
	name := format.NamesOf(s.prefix, cache).Entry + text
	found = inspection{Cache: cache, Key: key(text), Kind: "unreadable"}
	raw, getErr := s.Get(ctx, name).Result()
	if found.Now, err = s.now(ctx, name); err != nil {
		return found, err
	}
	switch {
	case errors.Is(getErr, redis.Nil):
		found.Kind = "none"
	case getErr != nil && !redis.HasErrorPrefix(getErr, "WRONGTYPE"):
		return found, getErr
	}
	head := format.ParseHead(raw)
	if until := timeOf(head.LeaseUntil); until.After(found.Now) {
		found.LeaseUntil = until
	}
	stored, payload, ok := format.ParseEntry(raw)
	switch {
	case !ok && head.Token != "" && head.WriteID == "":
		found.Kind = "lease"
		return found, nil
	case !ok:
		return found, nil
	case stored.Absent:
		found.Kind = "absence"
	default:
		found.Kind = "value"
	}

	if found.entry, err = s.judge(ctx, cache, stored, found.Now); err != nil {
		return found, err
	}
	found.setPayload(payload, withValue && !stored.Absent)
	if found.stored = stored; !stored.Absent {
		found.digest = format.Digest([]byte(payload), stored.Shape, stored.Version)
	}
	left, err := s.PTTL(ctx, name).Result()
	if left > 0 {
		found.KeptUntil = found.Now.Add(left)
	}
	return found, err
}

// judge says what a reader would make of an entry.
func (s *server) judge(ctx context.Context, cache string, stored format.Entry, now time.Time) (*entry, error) {
	e := &entry{State: "fresh", LoadedAt: timeOf(stored.LoadedAt), FreshUntil: timeOf(stored.FreshUntil), Version: stored.Version}
	for _, tag := range stored.Tags {
		e.TagHashes = append(e.TagHashes, format.TagName(tag))
	}
	control, err := s.readControl(ctx, cache)
	if err != nil {
		return nil, err
	}
	e.InvalidatedBy, err = control.invalidatedBy(ctx, stored)
	switch {
	case e.InvalidatedBy != "":
		e.State = "invalidated"
	case stored.Deadline != 0 && !now.Before(timeOf(stored.Deadline)):
		e.State = "expired"
	case !now.Before(e.FreshUntil):
		e.State = "stale"
	}
	return e, err
}

func (e *entry) setPayload(payload string, withValue bool) {
	e.Bytes = len(payload)
	if codec, err := zstd.New[string](nil, zstd.Config{}); err == nil {
		if inflated, err := codec.Unmarshal([]byte(payload)); err == nil && inflated != payload {
			payload, e.InflatedBytes = inflated, len(inflated)
		}
	}
	switch {
	case !withValue:
	case utf8.ValidString(payload):
		e.Text = &payload
	default:
		e.Binary = []byte(payload)
	}
}

var kindMeanings = map[string]string{
	"value":      "a value",
	"absence":    "an absence: the loader found no such row",
	"lease":      "a lease alone: there is no value yet",
	"unreadable": "something damaged or of a later format, which the next load overwrites",
	"none":       "nothing, though a process may still have a copy in L1",
}

func (i inspection) text() string {
	var t table
	t.row("Cache\t%s", i.Cache)
	t.row("Key\t%s", i.Key)
	t.row("Redis has\t%s", kindMeanings[i.Kind])
	if i.entry != nil {
		i.addRows(&t, i.Now)
	}
	if i.LeaseUntil.IsZero() {
		t.row("Lease\tnone")
	} else {
		t.row("Lease\theld by a process that is loading the key; it ends %s unless it is renewed", relative(i.LeaseUntil, i.Now))
	}
	text := t.String()
	if i.entry != nil && len(i.Inputs) > 0 {
		var tree table
		i.addInputRows(&tree, "  ", i.Now)
		text += "\nBuilt from\n" + tree.String() + "\nThe value is as old as its oldest input. To load them all again, run invalidate with --with-inputs.\n"
	}
	switch {
	case i.entry != nil && i.Text != nil:
		return text + "\n" + *i.Text
	case i.entry != nil && i.Binary != nil:
		return text + "\n" + hex.Dump(i.Binary)
	case i.Kind == "none":
		return text + "\nIf you expected an entry, check the key's text. " + keyAdvice
	default:
		return text
	}
}

func (e *entry) addRows(t *table, now time.Time) {
	when := func(at time.Time) string { return at.Format(time.RFC3339) + ", " + relative(at, now) }
	if e.InvalidatedBy != "" {
		t.row("State\tinvalidated by %s, so it is a miss", e.InvalidatedBy)
	} else {
		t.row("State\t%s", e.State)
	}
	t.row("Loaded\t%s", when(e.LoadedAt))
	t.row("Fresh until\t%s", when(e.FreshUntil))
	if !e.KeptUntil.IsZero() {
		t.row("Kept until\t%s", when(e.KeptUntil))
	}
	size := count(e.Bytes, "byte")
	if e.InflatedBytes > 0 {
		size += fmt.Sprintf(", compressed from %d", e.InflatedBytes)
	}
	t.row("Size\t%s", size)
	t.row("Version\t%d", e.Version)
	if len(e.TagHashes) > 0 {
		t.row("Tags' hashes\t%s", strings.Join(e.TagHashes, " "))
	}
}
