//go:build unix

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// server is a demo serve process.
type server struct {
	t         *testing.T
	cmd       *exec.Cmd
	log, addr string
}

func startServer(t *testing.T, args ...string) *server {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"serve", "-addr", "0", "-rows", "20"}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), asDemo+"=1", "TMPDIR="+t.TempDir()), log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s := &server{t: t, cmd: cmd, log: log.Name()}
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Log(s.output())
		}
	})
	s.await("listening on")
	s.addr = regexp.MustCompile(`listening on http://(\S+)`).FindStringSubmatch(s.output())[1]
	return s
}

func (s *server) output() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}

func (s *server) await(text string) {
	s.t.Helper()
	redistest.Eventually(s.t, "the server to print "+text, func() bool { return strings.Contains(s.output(), text) })
}

// do returns a response's status, X-Cache header and body.
func (s *server) do(method, path, body string) string {
	s.t.Helper()
	req, _ := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.addr+path, strings.NewReader(body))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s %s", resp.StatusCode, resp.Header.Get("X-Cache"), text)
}

func (s *server) want(method, path, body, want string) {
	s.t.Helper()
	if got := s.do(method, path, body); !strings.Contains(got, want) {
		s.t.Errorf("%s %s = %.300s, want %s", method, path, got, want)
	}
}

func (s *server) stop(signal os.Signal) int {
	_ = s.cmd.Process.Signal(signal)
	_ = s.cmd.Wait()
	return s.cmd.ProcessState.ExitCode()
}

func TestServeNeedsNothingAndDrainsOnASignal(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.await("ready: 20 orders loaded")
	s.want("GET", "/orders/20", "", `"id":20`)
	s.want("GET", "/healthz", "", "200")
	s.want("GET", "/metrics", "", `tiercache_reads_total{cache="orders"`)
	s.want("GET", "/debug/cache", "", "orders")

	conn, err := net.Dial("tcp", s.addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	const body, proceed = `{"customer":"late"}`, "HTTP/1.1 100 Continue\r\n\r\n"
	fmt.Fprintf(conn, "PUT /orders/1 HTTP/1.1\r\nHost: demo\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body))
	if _, err := io.ReadFull(conn, make([]byte, len(proceed))); err != nil { // The handler has begun.
		t.Fatal(err)
	}
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	s.await("draining")
	fmt.Fprint(conn, body)
	if reply, _ := io.ReadAll(conn); !strings.HasPrefix(string(reply), "HTTP/1.1 200") {
		t.Errorf("the request that was under way got %q", reply)
	}
	if err := s.cmd.Wait(); err != nil {
		t.Errorf("exit: %v", err)
	}
}

func TestServeSharesACacheOnlyWithItsOwnDatabase(t *testing.T) {
	t.Parallel()
	redis, file := redistest.Start(t).Addr(), filepath.Join(t.TempDir(), "orders.db")
	first := startServer(t, "-redis", redis, "-db", file)
	twin := startServer(t, "-redis", "redis://"+redis, "-db", "sqlite://"+file)
	twin.await("ready")
	first.want("PUT", "/orders/1", `{"customer":"changed"}`, "200")
	redistest.Eventually(t, "the twin to see the write", func() bool { return strings.Contains(twin.do("GET", "/orders/1", ""), "changed") })

	stranger := startServer(t, "-redis", redis)
	stranger.await("ready: 20 orders loaded")
	stranger.want("GET", "/orders/1", "", "customer-1")
	if status := first.stop(os.Interrupt); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestServeWorksWithoutRedisAndReportsWhatItCouldNotDeliver(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Kill()
	s := startServer(t, "-redis", "redis://:hunter2@"+redis.Addr())
	s.want("GET", "/orders/1", "", "200 loader; fresh")
	s.want("PUT", "/orders/1", `{"customer":"changed"}`, "200")
	s.want("GET", "/orders/1", "", "changed")
	s.await("serving without Redis")
	if status := s.stop(syscall.SIGTERM); status != 1 || !strings.Contains(s.output(), "invalidation") || strings.Contains(s.output(), "hunter2") {
		t.Errorf("exit status %d, want 1, a word on the lost invalidation, and no password", status)
	}
}
