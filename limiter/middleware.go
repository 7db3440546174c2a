package limiter

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/base/check"
)

// MiddlewareConfig configures [Middleware]. The zero value works.
type MiddlewareConfig struct {
	// Rate is how many requests a second one client may make.
	// Zero means 100, and a negative rate sets no limit.
	Rate float64

	// Burst is how many requests a client may make at once after a pause.
	// Zero means one second's worth of Rate, rounded up.
	Burst int

	// MaxInFlight is how many requests, from all clients, may be handled at
	// once. Zero means 1,000, and a negative number sets no limit.
	MaxInFlight int

	// MaxClients is how many clients are remembered, at about 300 bytes each.
	// A forgotten client starts again with a full burst. Three quarters of the
	// table are kept for clients that have come back, so a flood of one-off
	// clients cannot push them out. Zero means 100,000.
	MaxClients int

	// Key names a request's client, by its account for instance. Whoever can
	// choose a key gets a new burst with it, so use only what has been
	// authenticated. A key may be of any length.
	//
	// If Key is nil or returns "", the client is its IPv4 address or its IPv6
	// /64. All peers on a Unix socket are one client.
	Key func(*http.Request) string

	// TrustedProxies lists the peers whose X-Forwarded-For header is believed:
	// addresses ("10.0.0.7"), networks ("10.0.0.0/8"), or "unix" for any peer on
	// a Unix socket. IPv6 zones are ignored. The client is the last address in
	// the header that is not on this list. No other header is read.
	TrustedProxies []string

	// OnRefused answers refused requests, for example from what a cache already
	// holds. If it has no answer it should call refusal.ServeHTTP, which is the
	// default. It runs outside both limits, so it must not reach the database.
	OnRefused func(w http.ResponseWriter, r *http.Request, refusal Refusal)
}

// Refusal says why [Middleware] refused a request.
type Refusal struct {
	// Status is http.StatusTooManyRequests if the client is over its rate, and
	// http.StatusServiceUnavailable if MaxInFlight requests are being handled.
	Status int

	// RetryAfter is how long until the client's rate admits a request. Nobody
	// knows when a busy server will have room, so for that it is one second.
	RetryAfter time.Duration
}

// ServeHTTP writes the standard refusal: the status, and Retry-After rounded up to whole seconds.
func (f Refusal) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	seconds := f.RetryAfter / time.Second
	if f.RetryAfter%time.Second > 0 {
		seconds++
	}
	w.Header().Set("Retry-After", strconv.FormatInt(int64(seconds), 10))
	http.Error(w, http.StatusText(f.Status), f.Status)
}

// Middleware returns a wrapper for HTTP handlers that limits each client's rate
// and the number of requests handled at once. Handlers wrapped by one such
// function share its limits.
//
// A request never waits: it is passed on or refused at once, and a refused one
// costs its client nothing. The error names every invalid field of cfg.
func Middleware(cfg MiddlewareConfig) (func(http.Handler) http.Handler, error) {
	cfg = cfg.withDefaults()
	var f check.Fields
	cfg.validate(&f)
	proxies := parseProxies(&f, cfg.TrustedProxies)
	if err := f.Err("limiter: MiddlewareConfig"); err != nil {
		return nil, err
	}
	m := &middleware{
		namer:     newClientNamer(cfg.Key, proxies),
		slots:     semaphore.NewWeighted(int64(cfg.MaxInFlight)),
		onRefused: cfg.OnRefused,
	}
	if cfg.Rate > 0 {
		clients, err := newClientTable(cfg.Rate, cfg.Burst, cfg.MaxClients)
		if err != nil {
			return nil, err
		}
		m.clients = clients
	}
	return m.wrap, nil
}

func (c MiddlewareConfig) withDefaults() MiddlewareConfig {
	c.Rate = cmp.Or(c.Rate, 100)
	if c.Rate > 0 {
		c.Burst = cmp.Or(c.Burst, int(min(math.Ceil(c.Rate), math.MaxInt32)))
	}
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 1000)
	if c.MaxInFlight < 0 {
		c.MaxInFlight = math.MaxInt
	}
	c.MaxClients = cmp.Or(c.MaxClients, 100_000)
	if c.OnRefused == nil {
		c.OnRefused = func(w http.ResponseWriter, r *http.Request, refusal Refusal) { refusal.ServeHTTP(w, r) }
	}
	return c
}

func (c MiddlewareConfig) validate(f *check.Fields) {
	check.Require(f, !math.IsNaN(c.Rate) && !math.IsInf(c.Rate, 0), "Rate", c.Rate, "a finite number (negative for no limit)")
	check.NotNegative(f, "Burst", c.Burst)
	check.Require(f, c.MaxClients >= minClients, "MaxClients", c.MaxClients, fmt.Sprint("0, or at least ", minClients))
}

type middleware struct {
	namer     clientNamer
	clients   *clientTable // Nil if there is no limit on the rate.
	slots     *semaphore.Weighted
	onRefused func(http.ResponseWriter, *http.Request, Refusal)
}

func (m *middleware) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		wait, admitted := m.admit(r)
		switch {
		case admitted:
			defer m.slots.Release(1)
			next.ServeHTTP(w, r)
		case wait > 0:
			m.onRefused(w, r, Refusal{Status: http.StatusTooManyRequests, RetryAfter: wait})
		default:
			m.onRefused(w, r, Refusal{Status: http.StatusServiceUnavailable, RetryAfter: time.Second})
		}
	})
}

// admit takes one of the client's tokens and a slot, or neither. If the client has
// no token, wait is the time until it has one.
func (m *middleware) admit(r *http.Request) (wait time.Duration, admitted bool) {
	if m.clients == nil {
		return 0, m.takeSlot()
	}
	return m.clients.spend(m.namer.name(r), m.takeSlot)
}

func (m *middleware) takeSlot() bool { return m.slots.TryAcquire(1) }
