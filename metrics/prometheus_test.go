//go:build monitoring

package metrics_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/metrics"
)

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %v\n%s", cmd, err, out)
	}
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	promtool(t, exposition(everything(t)), "check", "metrics")
}

func TestEachAlertFiresAndStaysQuiet(t *testing.T) {
	promtool(t, "", "check", "rules", "--lint-fatal", "alerts.yml")
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
}

// promServer is the address of a real Prometheus.
type promServer string

func startPrometheus(t *testing.T, target string) promServer {
	t.Helper()
	dir := t.TempDir()
	config, log := filepath.Join(dir, "prometheus.yml"), must(os.Create(filepath.Join(dir, "log")))
	defer log.Close()
	// A scrape times out at its interval, so a shorter one would fail on a busy machine.
	if err := os.WriteFile(config, fmt.Appendf(nil, `
global: { scrape_interval: 1s, evaluation_interval: 1s }
rule_files: [%q]
scrape_configs: [{ job_name: service, static_configs: [{ targets: [%q] }] }]
`, must(filepath.Abs("alerts.yml")), target), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "prometheus",
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", "127.0.0.1:0")
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed it.
		if t.Failed() {
			t.Log(contents(log.Name()))
		}
	})
	var addr []string
	redistest.Eventually(t, "Prometheus to start", func() bool {
		text := contents(log.Name())
		addr = matches(`"Listening on".* address=(\S+)`, text)
		return len(addr) > 0 && strings.Contains(text, "Server is ready")
	})
	return promServer(addr[0])
}

// query returns the values of every series in the result, in order of time.
func (p promServer) query(t *testing.T, expr string) []string {
	t.Helper()
	response, err := http.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {expr}})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var reply struct {
		Data struct {
			Result []struct {
				Value  []any
				Values [][]any
			}
		}
	}
	if body := must(io.ReadAll(response.Body)); response.StatusCode != http.StatusOK || json.Unmarshal(body, &reply) != nil {
		t.Fatalf("%s: %s", expr, body)
	}
	var values []string
	for _, series := range reply.Data.Result {
		for _, point := range append(series.Values, series.Value) {
			if len(point) == 2 {
				values = append(values, fmt.Sprint(point[1]))
			}
		}
	}
	return values
}

func (p promServer) await(t *testing.T, expr string) {
	t.Helper()
	redistest.Eventually(t, expr, func() bool { return len(p.query(t, expr)) > 0 })
}

func dashboardQueries(t *testing.T) []string {
	t.Helper()
	var queries []string
	for _, quoted := range matches(`"expr": (".*")`, contents("dashboard.json")) {
		var expr string
		if err := json.Unmarshal([]byte(quoted), &expr); err != nil {
			t.Fatal(err)
		}
		queries = append(queries, expr)
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestPrometheusWatchesRedisDieAndReturn(t *testing.T) {
	srv := redistest.Start(t)
	store := newStore(t, srv.Options())
	db := must(store.Limiter("db", limiter.Config{Rate: 500, Adaptive: true, StartingShare: 1}))
	collector, standby := metrics.New(), new(fence)
	for _, name := range []string{"orders", "users"} {
		c := ready(t, newCache(t, config{Name: name, L2: store, Limiter: db, Bloom: filter(), AuditRate: 20}))
		collector.AddReplica(standby, relaying{c})
		read(t, c, 100, popularKeys())
		read(t, c, 20, unknownKeys())
	}
	service := httptest.NewServer(exporter(collector))
	defer service.Close()
	instance := service.Listener.Addr().String()
	prom := startPrometheus(t, instance)

	const state = `tiercache_breaker_state{cache="users", breaker="redis", state=%q}`
	closed, open := fmt.Sprintf(state, "closed"), fmt.Sprintf(state, "open")
	prom.await(t, closed+" == 1")
	prom.await(t, `count(rate(tiercache_audit_samples_total{outcome="right"}[5m]) > 0) == 2`)
	srv.Kill()
	prom.await(t, open+" == 1")
	prom.await(t, `count(ALERTS{alertname="TiercacheRedisBreakerNotClosed"}) == 1`)
	srv.Restart()
	prom.await(t, closed+" == 1")
	if got := slices.Compact(prom.query(t, closed+"[10m]")); !slices.Equal(got, []string{"1", "0", "1"}) {
		t.Errorf("%s went %v, want 1, 0, 1", closed, got)
	}
	prom.await(t, `sum(tiercache_breaker_transitions_total{state="closed"}) == 1`)

	// The second cache names neither its store, its limiter nor its fence.
	for _, chosen := range [][2]string{{".+", ".+"}, {"users", instance}} {
		variables := strings.NewReplacer("$cache", chosen[0], "$instance", chosen[1], "$__rate_interval", "5m")
		for _, expr := range dashboardQueries(t) {
			if got := prom.query(t, variables.Replace(expr)); len(got) == 0 || slices.Contains(got, "NaN") {
				t.Errorf("with %v, the dashboard gets %v from %s", chosen, got, expr)
			}
		}
	}
	for _, selector := range matches(`(tiercache_\w+(\{[^}]*\})?)`, contents("alerts.yml")) {
		if len(prom.query(t, selector)) == 0 {
			t.Errorf("an alert selects %s, which matches nothing", selector)
		}
	}
}
