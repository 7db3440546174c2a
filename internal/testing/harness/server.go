package harness

import (
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// KeysIn returns the number of keys in the server's database 0.
func KeysIn(server *redistest.Server) int {
	n, _ := server.Do("dbsize").(int64)
	return int(n)
}

// DocumentedACL returns the rules of the smallest ACL, as the manual gives them.
func DocumentedACL(tb testing.TB) []string {
	tb.Helper()
	manual, err := os.ReadFile(RepoPath(tb, "docs/redis.md"))
	Must(tb, err)
	_, rest, found := strings.Cut(string(manual), "ACL SETUSER app ")
	if !found {
		tb.Fatal("docs/redis.md has no ACL")
	}
	rules, _, _ := strings.Cut(rest, "```")
	return strings.Fields(rules)
}

// SetUser changes the rules of the user "app".
func SetUser(server *redistest.Server, rules ...string) {
	args := []any{"ACL", "SETUSER", "app"}
	for _, rule := range rules {
		args = append(args, rule)
	}
	server.Do(args...)
}

// CheckReplicaRefused checks that a process which is connected to a replica
// reports that as a problem, and does not read from it. The replica must have an
// entry for key.
func CheckReplicaRefused(t *testing.T, client redis.UniversalClient, db *Database, key int) {
	t.Helper()
	p := StartProcess(t, client, db, Settings{Store: LongTimeout})
	redistest.Eventually(t, "the problem to show", func() bool { return strings.Contains(p.Stats().L2.Problem, "is a replica") })
	if res, err := p.Lookup(t.Context(), key); err != nil || res.Source != tiered.SourceLoader {
		t.Errorf("Lookup = %+v, %v; want a load", res, err)
	}
}
