package l2

import (
	"cmp"
	"log/slog"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/check"
)

const (
	maxTimeout    = time.Hour
	maxLeaseTTL   = 10 * time.Minute // acquire.lua takes a longer lease for damage.
	maxValueBytes = 256 << 20        // Half of what Redis accepts by default.
	minMaxTags    = 10_000           // The tag table always has this many.
	maxMaxTags    = 10_000_000       // The archive has a fixed number of buckets, which must stay short.
)

// Config configures a Store. A zero field picks its default.
type Config struct {
	// Prefix starts every key and channel, so applications that share a Redis
	// need different ones. It may not contain braces or spaces. The default is "tc".
	Prefix string
	// Timeout is how long a round trip may take, whatever the client's own
	// options say. The default is 100ms.
	Timeout time.Duration
	// LeaseTTL is how long other processes wait for one that died while
	// loading a key. A live holder renews its lease. The default is 2s.
	LeaseTTL time.Duration
	// MaxJournal is how many undelivered invalidations each cache keeps before
	// it replaces them with one Clear. The default is 100,000.
	MaxJournal int
	// MaxTags is how many invalidated tags Redis remembers for each cache, at
	// about 40 bytes each. It keeps one only while an older entry may still be
	// served. Past the limit, the oldest tagged entries become misses. Give every
	// process that invalidates tags the same value, from 10,000 to 10,000,000.
	// The default is 1,000,000.
	MaxTags int
	// MaxValueBytes is the largest encoded value that is sent to Redis. A larger
	// one is returned and kept in L1 only. The default is 1 MiB.
	MaxValueBytes int
	// Breaker configures the breaker of each Redis master. It counts round
	// trips, each of which may serve many reads.
	Breaker breaker.Config
	// Logger gets changes of state. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) resolve() (Config, error) {
	c.Prefix = cmp.Or(c.Prefix, "tc")
	c.Timeout = cmp.Or(c.Timeout, 100*time.Millisecond)
	c.LeaseTTL = cmp.Or(c.LeaseTTL, 2*time.Second)
	c.MaxJournal = cmp.Or(c.MaxJournal, 100_000)
	c.MaxTags = cmp.Or(c.MaxTags, 1_000_000)
	c.MaxValueBytes = cmp.Or(c.MaxValueBytes, 1<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	var f check.Fields
	// A brace would send every key to one Cluster slot.
	forbidden := func(r rune) bool { return r == '{' || r == '}' || r == ' ' || !unicode.IsPrint(r) }
	check.Require(&f, len(c.Prefix) <= 128 && !strings.ContainsFunc(c.Prefix, forbidden),
		"Prefix", strconv.Quote(c.Prefix), "at most 128 printable bytes without braces or spaces")
	check.Require(&f, c.Timeout > 0 && c.Timeout <= maxTimeout, "Timeout", c.Timeout, "0 to 1h")
	check.Require(&f, c.LeaseTTL >= time.Millisecond && c.LeaseTTL <= maxLeaseTTL, "LeaseTTL", c.LeaseTTL, "0, or 1ms to 10m")
	check.NotNegative(&f, "MaxJournal", c.MaxJournal)
	check.Require(&f, c.MaxTags >= minMaxTags && c.MaxTags <= maxMaxTags, "MaxTags", c.MaxTags, "0, or 10,000 to 10,000,000")
	check.Require(&f, c.MaxValueBytes > 0 && c.MaxValueBytes <= maxValueBytes, "MaxValueBytes", c.MaxValueBytes, "0 to 256 MiB")
	_, err := breaker.New(c.Breaker, nil)
	f.Nest("Breaker", err)
	return c, f.Err("l2: Config")
}

// connectTimeout is the limit on background calls, which may have to connect
// first. A call that has timed out also keeps its connection for this long.
func (c Config) connectTimeout() time.Duration { return max(5*c.Timeout, 500*time.Millisecond) }
