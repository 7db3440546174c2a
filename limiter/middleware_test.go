package limiter_test

import (
	"context"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/limiter"
)

// oncePerDay admits a client's first request, and no other while a test runs.
const oncePerDay = 1.0 / 86400

// site is a handler behind the middleware. /slow waits for finish, and /panic panics.
type site struct {
	http.Handler
	t      *testing.T
	finish chan struct{}
}

func newSite(t *testing.T, cfg limiter.MiddlewareConfig) *site {
	t.Helper()
	limit, err := limiter.Middleware(cfg)
	if err != nil {
		t.Fatal(err)
	}
	s := &site{t: t, finish: make(chan struct{})}
	s.Handler = limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch r.RequestURI {
		case "/slow":
			<-s.finish
		case "/panic":
			panic(http.ErrAbortHandler)
		}
	}))
	return s
}

func (s *site) get(peer, uri string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, &http.Request{RemoteAddr: peer, RequestURI: uri})
	return w
}

func (s *site) want(status int, peer, uri string) http.Header {
	s.t.Helper()
	w := s.get(peer, uri)
	if w.Code != status {
		s.t.Errorf("request from %s: status %d, want %d", peer, w.Code, status)
	}
	return w.Header()
}

func numberedPeer(n int) string {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}).String()
}

func keyIsURI(r *http.Request) string { return r.RequestURI }

func TestMiddlewareNamesEveryBadField(t *testing.T) {
	_, err := limiter.Middleware(limiter.MiddlewareConfig{
		Rate: math.NaN(), Burst: -1, MaxClients: -1,
		TrustedProxies: []string{"proxy.example", "10.0.0.0/33", "", "::ffff:10.0.0.0/8"},
	})
	for _, field := range []string{"Rate", "Burst", "MaxClients", "TrustedProxies[0]", "TrustedProxies[1]", "TrustedProxies[2]", "TrustedProxies[3]"} {
		if err == nil || !strings.Contains(err.Error(), "MiddlewareConfig."+field) {
			t.Errorf("error %q does not name %s", err, field)
		}
	}
}

func TestMiddlewareAdmitsExactlyItsLimitsAtOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg  limiter.MiddlewareConfig
		want int64
	}{
		"default rate":       {limiter.MiddlewareConfig{}, 100},
		"default burst":      {limiter.MiddlewareConfig{Rate: 2.5}, 3},
		"given burst":        {limiter.MiddlewareConfig{Burst: 7}, 7},
		"default in flight":  {limiter.MiddlewareConfig{Rate: -1}, 1000},
		"largest rate":       {limiter.MiddlewareConfig{Rate: math.MaxFloat64, MaxInFlight: 500}, 500},
		"everything negated": {limiter.MiddlewareConfig{Rate: -1, MaxInFlight: -1}, 1100},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, tc.cfg)
			var admitted atomic.Int64
			var wg sync.WaitGroup
			for range 1100 {
				wg.Go(func() {
					if s.get("192.0.2.1:1", "/slow").Code == http.StatusOK {
						admitted.Add(1)
					}
				})
			}
			synctest.Wait()
			close(s.finish)
			wg.Wait()
			if got := admitted.Load(); got != tc.want {
				t.Errorf("%s: admitted %d, want %d", name, got, tc.want)
			}
		})
	}
}

func TestRetryAfterIsTheFirstSecondThatWorks(t *testing.T) {
	for _, rate := range []float64{1000, 1, 0.3, 0.1, 1.0 / 49} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, limiter.MiddlewareConfig{Rate: rate, Burst: 1})
			s.want(http.StatusOK, "192.0.2.1:1", "")
			for range 3 {
				seconds, err := strconv.Atoi(s.want(http.StatusTooManyRequests, "192.0.2.1:1", "").Get("Retry-After"))
				if err != nil {
					t.Fatal(err)
				}
				for range seconds {
					s.want(http.StatusTooManyRequests, "192.0.2.1:1", "")
					time.Sleep(time.Second)
				}
				s.want(http.StatusOK, "192.0.2.1:1", "")
			}
		})
	}
}

func TestRetryAfterDoesNotOverflow(t *testing.T) {
	s := newSite(t, limiter.MiddlewareConfig{Rate: 1e-300})
	s.want(http.StatusOK, "192.0.2.1:1", "")
	if got := s.want(http.StatusTooManyRequests, "192.0.2.1:1", "").Get("Retry-After"); got != "3153600000" {
		t.Errorf("Retry-After = %s, want a century", got)
	}
}

func TestBusyServerCostsAClientNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, limiter.MiddlewareConfig{Rate: oncePerDay, MaxInFlight: 1})
		go s.get("192.0.2.1:1", "/slow")
		synctest.Wait()
		s.want(http.StatusTooManyRequests, "192.0.2.1:1", "")
		if got := s.want(http.StatusServiceUnavailable, "192.0.2.2:1", "").Get("Retry-After"); got != "1" {
			t.Errorf("Retry-After = %q, want 1", got)
		}
		close(s.finish)
		synctest.Wait()
		s.want(http.StatusOK, "192.0.2.2:1", "")
	})
}

func TestPanickingHandlerFreesItsSlot(t *testing.T) {
	s := newSite(t, limiter.MiddlewareConfig{MaxInFlight: 1})
	defer func() {
		if recover() == nil {
			t.Error("the panic did not reach the server")
		}
		s.want(http.StatusOK, "192.0.2.1:1", "")
	}()
	s.get("192.0.2.1:1", "/panic")
}

func TestClientIsAnIPv4AddressOrAnIPv6Network(t *testing.T) {
	s := newSite(t, limiter.MiddlewareConfig{Rate: oncePerDay})
	for _, sameClient := range [][]string{
		{"192.0.2.1:1", "192.0.2.1:2", "192.0.2.1", "[::ffff:192.0.2.1]:1", "[64:ff9b::192.0.2.1]:1"},
		{"[::ffff:192.0.2.2]:1", "192.0.2.2:1"},
		{"[2001:db8::1]:1", "[2001:db8::ffff:0:0:2]:1"},
		{"[2001:db8:0:1::1]:1"},
		{"[fe80::1%eth0]:1", "[fe80::2%eth1]:1"},
		{"@", ""},
	} {
		s.want(http.StatusOK, sameClient[0], "")
		for _, peer := range sameClient {
			s.want(http.StatusTooManyRequests, peer, "")
		}
	}
}

func TestKeyReplacesTheAddressUnlessEmpty(t *testing.T) {
	s := newSite(t, limiter.MiddlewareConfig{Rate: oncePerDay, Key: keyIsURI})
	s.want(http.StatusOK, "192.0.2.1:1", "192.0.2.1")
	s.want(http.StatusTooManyRequests, "192.0.2.2:1", "192.0.2.1")
	s.want(http.StatusOK, "192.0.2.1:1", "")
	s.want(http.StatusOK, "192.0.2.2:1", "")
	s.want(http.StatusTooManyRequests, "192.0.2.2:1", "")
}

func TestUnixPeerForwardsOnlyIfTrusted(t *testing.T) {
	for proxy, want := range map[string]int{"unix": http.StatusOK, "0.0.0.0/0": http.StatusTooManyRequests} {
		socket := filepath.Join(t.TempDir(), "s")
		listener, err := net.Listen("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		s := newSite(t, limiter.MiddlewareConfig{Rate: oncePerDay, TrustedProxies: []string{proxy}})
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: s}}
		server.Start()
		t.Cleanup(server.Close)
		transport := &http.Transport{
			DisableKeepAlives: true,
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
		}
		for i, want := range []int{http.StatusOK, want} {
			r := httptest.NewRequest(http.MethodGet, "http://localhost/", nil)
			r.Header.Set("X-Forwarded-For", numberedPeer(i))
			resp, err := transport.RoundTrip(r)
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
			if resp.StatusCode != want {
				t.Errorf("trusting %s, client %d: status %d, want %d", proxy, i, resp.StatusCode, want)
			}
		}
	}
}

func TestFloodOfClientsDoesNotRefillAnActiveOne(t *testing.T) {
	s := newSite(t, limiter.MiddlewareConfig{Rate: oncePerDay, MaxClients: 100})
	s.want(http.StatusOK, "192.0.2.1:1", "")
	for n := range 5000 {
		if n%1000 == 0 {
			s.want(http.StatusTooManyRequests, "192.0.2.1:1", "")
		}
		s.want(http.StatusOK, numberedPeer(n), "")
	}
}

// checkFlood sends a request from each of so many clients, after which the heap
// may have grown by maxGrowth since the first warmUp of them.
func checkFlood(t *testing.T, maxClients, warmUp, clients int, keyStart string, maxGrowth int64) {
	t.Helper()
	s := newSite(t, limiter.MiddlewareConfig{Rate: oncePerDay, MaxClients: maxClients, Key: keyIsURI})
	w, r := httptest.NewRecorder(), &http.Request{}
	var before int64
	for n := range clients {
		if n == warmUp {
			before = heaptest.Live()
		}
		r.RequestURI = keyStart + strconv.Itoa(n)
		s.ServeHTTP(w, r)
	}
	if growth := heaptest.Live() - before; growth > maxGrowth || w.Code != http.StatusOK {
		t.Errorf("%d clients: status %d and %d bytes more, want 200 and at most %d", clients, w.Code, growth, maxGrowth)
	}
	s.want(http.StatusTooManyRequests, "", r.RequestURI)
}

func TestFullClientTableKeepsNotAByteForAnotherClient(t *testing.T) {
	checkFlood(t, 100, 10_000, 60_000, "", 50_000)
}

func TestLongKeysTakeNoMoreRoom(t *testing.T) {
	checkFlood(t, 0, 0, 500, strings.Repeat("k", 64<<10), 1<<20)
}
