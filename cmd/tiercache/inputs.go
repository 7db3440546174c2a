package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/l2"
)

const (
	// maxShownInputs is the most inputs that inspect looks at, at all depths together.
	maxShownInputs = 1000
	// maxPurged is the most keys that one command invalidates with their inputs.
	maxPurged = 1_000_000
)

// inputNode is what Redis holds for an answer that a value was built from.
type inputNode struct {
	Cache string `json:"cache"`
	Key   key    `json:"key"`
	Kind  string `json:"kind"`
	// State is that of an inspection, or "changed" if it is no longer the answer that was used.
	State    string    `json:"state,omitempty"`
	LoadedAt time.Time `json:"loaded_at,omitzero"`
	inputTree
}

// inputTree is the inputs of one entry.
type inputTree struct {
	Inputs []inputNode `json:"inputs,omitempty"`
	// MoreInputs counts those that were not looked at.
	MoreInputs int `json:"more_inputs,omitempty"`
}

type entryName struct{ cache, key string }

// treeReader reads the inputs of entries, each entry's only once.
type treeReader struct {
	server *server
	opened map[entryName]bool
	left   int
}

func (r *treeReader) read(ctx context.Context, of inspection) (tree inputTree, err error) {
	name := entryName{of.Cache, string(of.Key)}
	if of.entry == nil || r.opened[name] {
		return tree, nil
	}
	r.opened[name] = true
	// The entry's own inputs are counted first, so that a large one among them hides none of the others.
	shown := of.stored.Inputs[:min(len(of.stored.Inputs), r.left)]
	tree.MoreInputs, r.left = len(of.stored.Inputs)-len(shown), r.left-len(shown)
	for _, in := range shown {
		found, err := r.server.inspect(ctx, in.Cache, in.Key, false)
		if err != nil {
			return tree, err
		}
		node := inputNode{Cache: in.Cache, Key: found.Key, Kind: found.Kind}
		if found.entry != nil {
			if node.State, node.LoadedAt = found.State, found.LoadedAt; found.digest != in.Digest {
				node.State = "changed"
			}
		}
		if node.inputTree, err = r.read(ctx, found); err != nil {
			return tree, err
		}
		tree.Inputs = append(tree.Inputs, node)
	}
	return tree, nil
}

// hasChanged reports whether an input is no longer the answer that was used.
func (tree inputTree) hasChanged() bool {
	return slices.ContainsFunc(tree.Inputs, func(in inputNode) bool { return in.State == "changed" })
}

func (tree inputTree) addInputRows(t *table, indent string, now time.Time) {
	for _, in := range tree.Inputs {
		what := "not in Redis, so a reader loads it to compare"
		if in.State != "" {
			what = fmt.Sprintf("%s, %s, loaded %s", in.Kind, in.State, relative(in.LoadedAt, now))
		}
		t.row("%s%s %s\t%s", indent, in.Cache, in.Key, what)
		in.addInputRows(t, indent+"  ", now)
	}
	if tree.MoreInputs > 0 {
		t.row("%sand %d more", indent, tree.MoreInputs)
	}
}

// inputsOf returns, for each cache, the keys that the given ones were built from, at any depth.
func (s *server) inputsOf(ctx context.Context, cache string, texts iter.Seq[string]) (map[string][]string, error) {
	const entriesAtOnce = 100
	byCache, seen := map[string][]string{}, map[entryName]bool{}
	for given := range inBatches(texts, batchSize) {
		var todo []entryName
		for _, text := range given {
			todo = append(todo, entryName{cache, text})
		}
		for len(todo) > 0 {
			batch := todo[:min(len(todo), entriesAtOnce)]
			todo = todo[len(batch):]
			raws, err := s.getEntries(ctx, batch)
			if err != nil {
				return nil, err
			}
			for _, raw := range raws {
				stored, _, _ := format.ParseEntry(raw)
				for _, in := range stored.Inputs {
					if name := (entryName{strings.Clone(in.Cache), strings.Clone(in.Key)}); !seen[name] {
						seen[name], todo, byCache[name.cache] = true, append(todo, name), append(byCache[name.cache], name.key)
					}
				}
			}
			if len(seen) > maxPurged {
				return nil, fmt.Errorf("the keys have over %d inputs; give fewer at a time, or clear the caches", maxPurged)
			}
		}
	}
	return byCache, nil
}

// getEntries returns what Redis has under each name, or "".
func (s *server) getEntries(ctx context.Context, names []entryName) (raws []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	replies, _ := s.Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, name := range names {
			p.Get(ctx, format.NamesOf(s.prefix, name.cache).Entry+name.key)
		}
		return nil
	})
	for _, reply := range replies {
		raw, err := reply.(*redis.StringCmd).Result()
		if err != nil && !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return nil, err
		}
		raws = append(raws, raw)
	}
	return raws, nil
}

// invalidateInputs invalidates all that the keys were built from, and returns how many inputs those were.
func (s *server) invalidateInputs(ctx context.Context, cache string, texts iter.Seq[string]) (total int, err error) {
	byCache, err := s.inputsOf(ctx, cache, texts)
	if err != nil {
		return 0, withAdvice(fmt.Errorf("nothing was invalidated: reading the inputs: %w", err), retryAdvice)
	}
	for inner, texts := range byCache {
		total += len(texts)
		err := s.deliverAll(ctx, l2.Config{}, items{noun: "input", readings: len(texts), texts: slices.Values(texts)}, func(store *l2.Store, batch []string) error {
			return store.Invalidate(ctx, inner, batch...)
		})
		if err != nil {
			return 0, err
		}
	}
	return total, nil
}
