package l2_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

func TestProblemSaysWhetherRedisWasReached(t *testing.T) {
	for name, tc := range map[string]struct {
		fault func(*world, *redis.Options)
		text  string
		kind  seam.ProblemKind
	}{
		"a dead server": {
			func(w *world, _ *redis.Options) { w.Kill() }, "", seam.Unreachable,
		},
		"a wrong password": {
			func(_ *world, o *redis.Options) { o.Username, o.Password = "nobody", "guess" }, "WRONGPASS", seam.Refused,
		},
		"a replica": {
			func(w *world, _ *redis.Options) {
				host, port, _ := strings.Cut(redistest.Start(w.t).Addr(), ":")
				w.Do("REPLICAOF", host, port)
			}, "the server is", seam.Refused,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			options := w.Options()
			tc.fault(w, options)
			client := redis.NewClient(options)
			t.Cleanup(func() { must(t, client.Close()) })
			remote, err := seam.Reveal(w.newStore(client, l2.Config{})).Attach(seam.Cache{Name: "orders", Listener: new(signalled)})
			must(t, err)

			var problem seam.Problem
			redistest.Eventually(t, "a problem", func() bool {
				problem = remote.Stats().Problem
				return problem.Text != "" && strings.Contains(problem.Text, tc.text)
			})
			wantEqual(t, "the kind of "+problem.Text, problem.Kind, tc.kind)
		})
	}
}
