package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// counts are what shows the path that reads took.
type counts struct {
	reads int64 // Keys that the benchmark asked for.
	loads int64 // Keys that the database was asked for.
	// Redis's own: calls of GET and MGET, calls of SET, keys found, and keys held.
	gets, sets, found, keys int64
	commands                int64 // Of every kind, with those in scripts.
	redisCPU                time.Duration
}

func (c counts) since(before counts) counts {
	return counts{
		reads: c.reads - before.reads, loads: c.loads - before.loads, gets: c.gets - before.gets, sets: c.sets - before.sets,
		found: c.found - before.found, keys: c.keys - before.keys, commands: c.commands - before.commands, redisCPU: c.redisCPU - before.redisCPU,
	}
}

func (b *bench) redisCounts(ctx context.Context) (counts, error) {
	info, err := b.admin.InfoMap(ctx, "stats", "cpu", "commandstats", "keyspace").Result()
	if err != nil {
		return counts{}, fmt.Errorf("INFO: %w", err)
	}
	// A field is a number, or a list such as "calls=3,usec=9", or absent while it is zero.
	first := func(section, field string) float64 {
		text, _, _ := strings.Cut(info[section][field], ",")
		n, _ := strconv.ParseFloat(text[strings.Index(text, "=")+1:], 64)
		return n
	}
	return counts{
		gets:     int64(first("Commandstats", "cmdstat_get") + first("Commandstats", "cmdstat_mget")),
		sets:     int64(first("Commandstats", "cmdstat_set")),
		found:    int64(first("Stats", "keyspace_hits")),
		commands: int64(first("Stats", "total_commands_processed")),
		keys:     int64(first("Keyspace", "db0")),
		redisCPU: time.Duration((first("CPU", "used_cpu_sys") + first("CPU", "used_cpu_user")) * float64(time.Second)),
	}, nil
}

// path is where a scenario's reads are meant to go.
type path struct {
	name  string
	taken func(counts) bool
}

var (
	fromL1    = path{"L1 hit", func(c counts) bool { return c.loads == 0 && c.gets == 0 }}
	fromRedis = path{"L2 hit", func(c counts) bool { return c.loads == 0 && c.found >= c.reads }}
	// A small L1 answers the few reads of the keys that it holds.
	mostlyFromRedis = path{"L2 hit, nine times in ten", func(c counts) bool { return c.loads == 0 && 10*c.found >= 9*c.reads }}
	loadedAndStored = path{"load that Redis keeps", func(c counts) bool { return c.loads == c.reads && c.keys >= c.reads }}
	loadedOnly      = path{"load without Redis", func(c counts) bool { return c.loads == c.reads && c.gets == 0 }}
	stored          = path{"write that Redis keeps", func(c counts) bool { return c.loads == 0 && c.sets >= c.reads }}
	deleted         = path{"delete of a key that Redis held", func(c counts) bool { return c.loads == 0 && -c.keys == c.reads }}
	anyPath         = path{"read or write", func(counts) bool { return true }}
)

func (p path) check(c counts) error {
	if p.taken(c) {
		return nil
	}
	return fmt.Errorf("want one %s for each key, but %d keys made %d loads, %d GET or MGET calls, %d SET calls, %d hits in Redis and %+d keys there",
		p.name, c.reads, c.loads, c.gets, c.sets, c.found, c.keys)
}
