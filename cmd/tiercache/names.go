package main

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// scanCount is how many keys one SCAN looks at. That takes Redis about a millisecond.
const scanCount = 2000

// kind is a sort of named thing in Redis. Each has one hash, which the processes that
// use it keep in existence.
type kind struct {
	noun string
	hash func(prefix, name string) string
}

var (
	cacheKind  = kind{"cache", func(prefix, name string) string { return format.NamesOf(prefix, name).Control }}
	budgetKind = kind{"budget", format.BudgetKey}

	prefixAndName = regexp.MustCompile(`^([^{} ]+):\{([^{}]+)\}:\w+$`)
)

// listing is the names of one kind, by prefix.
type listing map[string][]string

// list scans every master. With an error, it returns what it had found by then.
func (s *server) list(ctx context.Context, k kind) (listing, error) {
	found := listing{}
	masters, err := s.masters(ctx)
	for _, master := range masters {
		for cursor := uint64(0); err == nil; {
			var hashes []string
			hashes, cursor, err = master.ScanType(ctx, cursor, k.hash("*", "*"), scanCount, "hash").Result()
			for _, hash := range hashes {
				if m := prefixAndName.FindStringSubmatch(hash); m != nil && format.ValidName(m[2]) {
					found[m[1]] = append(found[m[1]], m[2])
				}
			}
			if cursor == 0 {
				break
			}
		}
	}
	for prefix, names := range found {
		slices.Sort(names)
		found[prefix] = slices.Compact(names) // SCAN may repeat a key.
	}
	return found, err
}

// describe says in a sentence which names there are under prefix, or else where to look.
func (l listing) describe(k kind, prefix string) string {
	switch {
	case len(l[prefix]) > 0:
		return fmt.Sprintf("The %ss are: %s.", k.noun, strings.Join(l[prefix], ", "))
	case len(l) > 0:
		return fmt.Sprintf("No %s has the prefix %s. Some have another --prefix: %s.", k.noun, prefix, strings.Join(slices.Sorted(maps.Keys(l)), ", "))
	default:
		return fmt.Sprintf("No %s is in use here. Check the address and the database number.", k.noun)
	}
}

// require returns an error that lists the real names, unless name is one of them. It
// scans only in that case, and for no longer than the timeout.
func (s *server) require(ctx context.Context, k kind, name string) error {
	if format.ValidName(name) {
		if n, err := s.Exists(ctx, k.hash(s.prefix, name)).Result(); err != nil || n == 1 {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	found, err := s.list(ctx, k)
	missing := fmt.Sprintf("%s has no %s named %q.", s.name, k.noun, name)
	switch {
	case err == nil:
		return fmt.Errorf("%s %s", missing, found.describe(k, s.prefix))
	case len(found[s.prefix]) > 0:
		return fmt.Errorf("%s %s There may be more, because the scan stopped: %w", missing, found.describe(k, s.prefix), err)
	default:
		return fmt.Errorf("%s The scan for others stopped: %w", missing, err)
	}
}

// connectTo is connect for a command about one cache or budget.
func (t *target) connectTo(ctx context.Context, k kind, name string) (*server, error) {
	s, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.require(ctx, k, name); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}
