package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

var reportedModules = []string{
	"github.com/dgraph-io/ristretto/v2", "github.com/maypok86/otter/v2", "github.com/viccon/sturdyc", "github.com/go-redis/cache/v9",
	"github.com/zeromicro/go-zero", "github.com/redis/go-redis/v9", "github.com/redis/rueidis", "github.com/redis/rueidis/rueidisaside",
}

func (b *bench) printEnvironment(w io.Writer) {
	t := table{
		title: "Setup",
		about: "A time is a round's length divided by the operations that all its goroutines finished, " +
			"so with many goroutines it is the inverse of throughput. Redis runs on the same processors, over loopback. " +
			"Its CPU time, like the allocations, is for one operation.",
		header: []string{"What", "Value"},
	}
	t.add("Processor", fmt.Sprintf("%s, %d logical cores, GOMAXPROCS %d", processorName(), runtime.NumCPU(), runtime.GOMAXPROCS(0)))
	t.add("Memory", b.server.Info("total_system_memory_human"))
	t.add("System", b.server.Info("os"))
	t.add("Go", runtime.Version())
	if version := b.server.Info("valkey_version"); version != "" {
		t.add("Valkey", version)
	} else {
		t.add("Redis", b.server.Info("redis_version"))
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if slices.Contains(reportedModules, module.Path) {
				t.add(strings.TrimPrefix(module.Path, "github.com/"), module.Version)
			}
		}
	}
	t.add("Rounds", fmt.Sprintf("%d of %v for each entrant, interleaved; faults, heaps and hit ratios are measured once", b.rounds, b.time))
	if b.shrink > 1 {
		t.add("Trial run", fmt.Sprintf("sizes divided by %d", b.shrink))
	}
	t.print(w)
}

// processorName is the model where Linux tells it, and otherwise the architecture.
func processorName() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); match != nil {
		return string(match[1])
	}
	return runtime.GOARCH
}
