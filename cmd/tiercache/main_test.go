package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// asCommand makes the test binary the command, so that tests can run a real process.
const asCommand = "TIERCACHE_TEST_AS_COMMAND"

// password is in the tests' URLs, and must be in no output.
const password = "hunter2"

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	// A test must never reach the developer's own servers.
	for _, name := range []string{"TIERCACHE_REDIS", "REDIS_URL", "TIERCACHE_PREFIX", "TIERCACHE_DB", "DATABASE_URL"} {
		_ = os.Unsetenv(name)
	}
	logging.Disable()
	dbtest.Main(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// operator runs the command against one Redis.
type operator struct {
	t           *testing.T
	url         string
	stdin       string
	interactive bool
}

type outcome struct {
	t              *testing.T
	args           []string
	status         int
	stdout, stderr string
}

func (o operator) typing(stdin string) operator {
	o.stdin = stdin
	return o
}

// run also checks what must hold for every output.
func (o operator) run(args ...string) outcome {
	o.t.Helper()
	var stdout, stderr bytes.Buffer
	con := &console{in: strings.NewReader(o.stdin), out: &stdout, errOut: &stderr, interactive: o.interactive}
	status := run(o.t.Context(), append([]string{"--redis=" + o.url, "--timeout=20s"}, args...), con)
	if all := stdout.String() + stderr.String(); strings.Contains(all, password) || strings.ContainsAny(all, "\x1b\a\r\u009b\u202e") {
		o.t.Errorf("%q printed a password or a control: %q", args, all)
	}
	return outcome{o.t, args, status, stdout.String(), stderr.String()}
}

// want checks the status, and that the output has each phrase, however it is spaced.
func (o outcome) want(status int, phrases ...string) outcome {
	o.t.Helper()
	all := strings.Join(strings.Fields(o.stdout+o.stderr), " ")
	ok := o.status == status && (status == 0 || o.stderr != "")
	for _, phrase := range phrases {
		ok = ok && strings.Contains(all, phrase)
	}
	if !ok {
		o.t.Errorf("%.200q exited with %d, want %d and %q:\n%s%s", o.args, o.status, status, phrases, o.stdout, o.stderr)
	}
	return o
}

func decode[T any](o outcome) (v T) {
	o.t.Helper()
	noError(o.t, json.Unmarshal([]byte(o.stdout), &v))
	return v
}

// start runs a command that goes on until stop is called. Each call of await reads
// its output up to a line that has the phrase.
func (o operator) start(args ...string) (await func(phrase string) string, stop func() (status int)) {
	ctx, cancel := context.WithTimeout(o.t.Context(), time.Minute)
	r, w, err := os.Pipe()
	noError(o.t, err)
	done := make(chan int, 1)
	go func() {
		defer w.Close()
		done <- run(ctx, append([]string{"--redis=" + o.url}, args...), &console{out: w, errOut: w})
	}()
	o.t.Cleanup(func() { cancel(); _ = r.Close() })
	return lineFinder(o.t, r), func() int { cancel(); return <-done }
}

func lineFinder(t *testing.T, r io.Reader) func(phrase string) string {
	lines := bufio.NewScanner(r)
	return func(phrase string) string {
		t.Helper()
		var read strings.Builder
		for lines.Scan() {
			if read.WriteString(lines.Text() + "\n"); strings.Contains(lines.Text(), phrase) {
				return read.String()
			}
		}
		t.Fatalf("the output ended without %q:\n%s", phrase, &read)
		return ""
	}
}

// service is a process with a cache. A key's value is "row " and the key, and its tag
// is "tag " and the key.
type service struct {
	*tiered.Cache[string, string]
	t     *testing.T
	store *l2.Store
}

type config = tiered.Config[string, string]

func startService(t *testing.T, client redis.UniversalClient, name string, edits ...func(*config)) service {
	t.Helper()
	store := must(l2.New(client, l2.Config{Timeout: 10 * time.Second, LeaseTTL: time.Minute, Logger: quiet}))
	t.Cleanup(func() { _ = store.Close() })
	cfg := config{
		Name: name, TTL: time.Hour, L1: l1.Config{MaxBytes: 1 << 20, TTL: time.Hour}, L2: store, Logger: quiet,
		Load: func(_ context.Context, key string) (string, error) { return "row " + key, nil },
		Tags: func(key, _ string) []string { return []string{"tag " + key} },
	}
	for _, edit := range edits {
		edit(&cfg)
	}
	cache := must(tiered.New(cfg))
	t.Cleanup(func() { _ = cache.Close() })
	noError(t, cache.WaitReady(t.Context()))
	return service{cache, t, store}
}

// setUp starts a Redis with a password, and a service with the cache "orders".
func setUp(t *testing.T, edits ...func(*config)) (*redistest.Server, service, operator) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t, "--requirepass", password)
	options := server.Options()
	options.Password = password
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return server, startService(t, client, "orders", edits...), operator{t: t, url: "redis://:" + password + "@" + server.Addr()}
}

func (s service) load(keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		must(s.Get(s.t.Context(), key))
	}
	harness.AwaitStores(s)
}

func (s service) has(key string) bool {
	_, found := s.Peek(s.t.Context(), key)
	return found
}

func (s service) awaitLossOf(keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		redistest.Eventually(s.t, "the service to drop "+key, func() bool { return !s.has(key) })
	}
}

func TestHelpAndMistakes(t *testing.T) {
	_, _, op := setUp(t)
	op.run("--help").want(0, "invalidate-tags", "TIERCACHE_REDIS")
	op.run("clear", "--help").want(0, "--yes")
	op.run("--version").want(0, "tiercache ")
	op.run("invalidate", "orders", "-7").want(2, `"tiercache invalidate --help"`, "Put -- before")
	var help strings.Builder
	if status := run(t.Context(), []string{"help", "clear"}, &console{out: &help, errOut: &help}); status != 0 || !strings.Contains(help.String(), "--yes") {
		t.Errorf("help clear exited with %d:\n%s", status, &help)
	}
	op.run("inspct").want(2, `did you mean "inspect"`)
	op.run("inspect", "orders").want(2, "<key>")
	op.run("caches", op.url).want(2, "unexpected argument")
	op.run("caches", "redis://:with "+password+" spaces@host").want(2, "unexpected argument")
	op.run("caches", "--redis", "redis://:with", password, "spaces@host").want(2, "unexpected argument", "in quotes")
	op.run("caches", "--redis", "redis://:with", "--"+password+"@host").want(2, "unknown flag")
	op.run("inspect", op.url, "1").want(1, "no cache named")
	op.run("caches", "--redis", "").want(2, "TIERCACHE_REDIS")
	op.run("caches", "--redis", op.url+"x").want(2, "--redis", "port")
	op.run("caches", "--timeout=0").want(2, "--timeout")
	op.run("caches", "--tls-cert=a").want(2, "--tls-key")
}

// process returns the command as a real process, with more variables in its environment.
func process(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = slices.Concat(os.Environ(), env, []string{asCommand + "=1", "GORACE=atexit_sleep_ms=0"})
	return cmd
}

func TestRealProcessTakesItsRedisFromTheEnvironmentAndStopsOnASignal(t *testing.T) {
	_, orders, op := setUp(t)
	watch := process(t, []string{"REDIS_URL=" + op.url}, "watch")
	await := lineFinder(t, must(watch.StdoutPipe()))
	noError(t, watch.Start())
	await("listening")

	orders.load("42")
	invalidate := process(t, []string{"TIERCACHE_REDIS=" + op.url}, "invalidate", "orders")
	invalidate.Stdin = strings.NewReader("42\n")
	noError(t, invalidate.Run())
	orders.awaitLossOf("42")
	await("orders  key  42")

	noError(t, watch.Process.Signal(os.Interrupt))
	noError(t, watch.Wait())
}

// go-redis does not watch a context while it waits for an answer.
func TestInterruptDoesNotWaitForARedisThatHangs(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	startService(t, server.Client(), "orders")
	var commands sync.WaitGroup
	for _, test := range []struct {
		args, hangsAt string
		status        int
	}{
		{"doctor", "ping", 130},
		{"doctor", "config", 130},
		{"caches", "scan", 130},
		{"inspect orders 1", "ping", 130},
		{"clear orders --yes", "exists", 130},
		{"watch", "ping", 0},
	} {
		ctx, interrupt := context.WithCancel(t.Context())
		ended := make(chan struct{})
		relay := redistest.NewRelay(t, server.Addr(), func(r *redistest.Request) {
			if !r.Is(test.hangsAt) {
				return
			}
			interrupt()
			select {
			case <-ended:
			case <-time.After(20 * time.Second):
				t.Errorf("%s still waits for the answer to %s", test.args, test.hangsAt)
			}
		})
		commands.Go(func() {
			defer close(ended)
			var output strings.Builder
			status := run(ctx, append(strings.Fields(test.args), "--redis", relay.Addr(), "--timeout=1h"), &console{out: &output, errOut: &output})
			if status != test.status || strings.Contains(output.String(), "interrupted") != (status == 130) {
				t.Errorf("%s exited with %d, want %d:\n%s", test.args, status, test.status, &output)
			}
		})
	}
	commands.Wait()
}
