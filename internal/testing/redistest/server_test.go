package redistest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

// fatalRecorder keeps the message of a Fatalf in place of failing the test.
type fatalRecorder struct {
	testing.TB
	message string
}

func (r *fatalRecorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func wantFatal(t *testing.T, want string, f func(testing.TB)) {
	t.Helper()
	r, done := &fatalRecorder{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		f(r)
	}()
	<-done
	if !strings.Contains(r.message, want) {
		t.Errorf("failure = %q, want one that mentions %q", r.message, want)
	}
}

func wantValue(t *testing.T, s *Server, key string, want any) {
	t.Helper()
	if got := s.Do("GET", key); got != want {
		t.Errorf("GET %s = %v, want %v", key, got, want)
	}
}

func listening(addr string) bool {
	c, err := net.Dial("tcp", addr)
	if err == nil {
		_ = c.Close()
	}
	return err == nil
}

func TestEveryTransportServesAndRestartsEmpty(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...string) *Server{"tcp": Start, "tls": StartTLS, "unix": StartUnix} {
		t.Run(name, func(t *testing.T) {
			s := start(t, "--appendonly", "yes")
			client := s.Client()
			if err := client.Set(t.Context(), "k", "v", 0).Err(); err != nil {
				t.Fatal(err)
			}
			wantValue(t, s, "k", "v")
			s.Do("SAVE")
			s.Restart()
			if err := client.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
				t.Errorf("GET after Restart: %v, want redis.Nil", err)
			}
		})
	}
}

func TestSnapshotSurvivesLaterSavesAndRestarts(t *testing.T) {
	s := Start(t)
	s.Do("SET", "k", "old")
	s.Snapshot()
	s.Do("SET", "k", "new")
	s.Do("SAVE")
	s.Restart()
	wantValue(t, s, "k", nil)
	s.RestartFromSnapshot()
	wantValue(t, s, "k", "old")
}

func TestKilledServerKeepsItsPort(t *testing.T) {
	p := reservePort(t)
	if p.reserve(t) == nil {
		t.Error("a port with no listener was reserved twice")
	}
	s := Start(t)
	before := s.Info("run_id")
	s.Kill()
	s.Kill()
	if listening(s.Addr()) {
		t.Error("a killed server accepts connections")
	}
	s.Restart()
	if after := s.Info("run_id"); after == before {
		t.Errorf("run_id is %q before and after Restart", after)
	}
}

func TestFrozenServerRunsCommandsWhenThawed(t *testing.T) {
	s := Start(t)
	w := dial(t, s.Addr())
	s.Freeze()
	s.Freeze()
	w.send("INCR", "n")
	w.wantSilence()
	s.Thaw()
	w.want(":1")
}

func TestServerEndsWithItsTest(t *testing.T) {
	var s *Server
	t.Run("frozen", func(t *testing.T) {
		s = Start(t)
		s.Freeze()
	})
	if s.process.alive() {
		t.Error("the server outlived its test")
	}
	if _, err := os.Stat(s.dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Stat of the server's directory: %v, want it gone", err)
	}
}

func TestDoNeedsNoPassword(t *testing.T) {
	s := Start(t, "--requirepass", "secret")
	if err := s.Client().Ping(t.Context()).Err(); !redis.IsAuthError(err) {
		t.Errorf("Ping without the password: %v, want a refusal", err)
	}
	s.Do("ACL", "SETUSER", "default", "off")
	wantValue(t, s, "k", nil)
}

func TestFailuresNameTheirCause(t *testing.T) {
	wantFatal(t, "no-such-option", func(tb testing.TB) { Start(tb, "--no-such-option", "1") })
	wantFatal(t, "unknown command", func(tb testing.TB) { Start(tb).Do("NONSENSE") })
	wantFatal(t, "earlier Snapshot", func(tb testing.TB) { Start(tb).RestartFromSnapshot() })
	t.Setenv(binaryVariable, filepath.Join(t.TempDir(), "missing"))
	wantFatal(t, "apt-get install redis-server", func(tb testing.TB) { Start(tb) })
}

func TestEventuallyWaitsUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		Eventually(t, "29 seconds", func() bool { return time.Since(start) > 29*time.Second })
		wantFatal(t, "waiting for never", func(tb testing.TB) { Eventually(tb, "never", func() bool { return false }) })
	})
}
