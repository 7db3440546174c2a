package tour_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/cmd/demo/internal/tour"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

var row = regexp.MustCompile(`(?m)^ +\d+ +(\d+) +(\d+) +(\d+) +\d+ +\d+ +[\d.]+ms +\d+  \w+$`)

func take(t *testing.T, addr, news string) {
	t.Helper()
	var out strings.Builder
	script := tour.Script{Rows: 100, Rate: 100, Before: 1, During: 3, After: 1, Deadline: 20 * time.Second}
	if err := tour.Run(t.Context(), &out, addr, script); err != nil {
		t.Fatal(err)
	}
	rows, answered := row.FindAllStringSubmatch(out.String(), -1), 0
	for _, r := range rows {
		for _, bySource := range r[1:] {
			n, _ := strconv.Atoi(bySource)
			answered += n
		}
	}
	if len(rows) != 5 || answered != 500 || !strings.Contains(out.String(), news) || !strings.Contains(out.String(), "500 reads, 0 errors") {
		t.Errorf("want 5 rows that add up to 500 answers, and %q:\n%s", news, &out)
	}
}

func TestTourKillsItsOwnRedis(t *testing.T) {
	t.Parallel()
	take(t, "", "Redis is killed")
}

func TestTourLeavesAnotherRedisAlone(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", "theirs", "kept")
	take(t, redis.Addr(), "link to Redis is cut")
	if got, keys := redis.Do("GET", "theirs"), redis.Do("DBSIZE").(int64); got != "kept" || keys < 100 {
		t.Errorf("their key is %v, among %d; want it kept, beside the tour's", got, keys)
	}
}
