// Package fresh has HTTP middleware that shows users their own writes, whichever process
// serves their next request.
//
// A request that writes is answered with a cookie, which lasts some seconds. Requests that carry
// it run under [tiered.WithStrict]. Everybody else's reads stay in L1.
package fresh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/tiered"
)

// CookieName names the cookie. It holds no data, and a client that forges it gains only strict reads.
const CookieName = "tiercache_wrote"

// Config configures the middleware. A zero field picks its default.
type Config struct {
	// Sync is called for a request that writes, just before its response begins. Set it to the
	// Sync of an outbox, or leave it nil if the handlers call Invalidate. If it fails, that is
	// logged and the response goes out all the same, since the write has been committed.
	Sync func(context.Context) error
	// SyncTimeout is the longest that a response waits for Sync. The default is 2s.
	SyncTimeout time.Duration
	// Writes says whether a request may write. By default, those do whose method is none of GET,
	// HEAD, OPTIONS and TRACE. Set it if queries come by POST, as in GraphQL.
	Writes func(*http.Request) bool
	// For is how long the cookie lasts, rounded up to seconds. The default is 10s.
	For time.Duration
	// Logger gets the failures of Sync, one a minute at most. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) resolve() (Config, error) {
	c.SyncTimeout, c.For = cmp.Or(c.SyncTimeout, 2*time.Second), cmp.Or(c.For, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Writes == nil {
		c.Writes = hasUnsafeMethod
	}
	var errs []error
	if c.SyncTimeout < 0 {
		errs = append(errs, fmt.Errorf("fresh: Config.SyncTimeout is %v, want 0 or more", c.SyncTimeout))
	}
	if c.For < 0 {
		errs = append(errs, fmt.Errorf("fresh: Config.For is %v, want 0 or more", c.For))
	}
	return c, errors.Join(errs...)
}

func hasUnsafeMethod(r *http.Request) bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	default:
		return true
	}
}

// Middleware returns the middleware. A handler must end its transaction before it begins its
// response, an error too, since Sync may need the connection. One that reads its own write before
// that calls Sync itself.
func Middleware(cfg Config) (func(http.Handler) http.Handler, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	m := &middleware{cfg: cfg, logFailure: rate.Sometimes{Interval: time.Minute}}
	return m.wrap, nil
}

type middleware struct {
	cfg        Config
	logFailure rate.Sometimes
}

func (m *middleware) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := r.Cookie(CookieName); err == nil {
			r = r.WithContext(tiered.WithStrict(r.Context()))
		}
		if !m.cfg.Writes(r) {
			next.ServeHTTP(w, r)
			return
		}
		held := &response{ResponseWriter: w, before: func() { m.finishWrite(w, r) }}
		defer held.begin()
		next.ServeHTTP(held, r)
	})
}

// finishWrite runs whatever the status is, since a request that fails may have written first.
func (m *middleware) finishWrite(w http.ResponseWriter, r *http.Request) {
	http.SetCookie(w, &http.Cookie{
		Name: CookieName, Value: "1", Path: "/", MaxAge: int(math.Ceil(m.cfg.For.Seconds())),
		HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
	if m.cfg.Sync == nil {
		return
	}
	// The request's own deadline may have passed, and its user will still read.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), m.cfg.SyncTimeout)
	defer cancel()
	if err := m.cfg.Sync(ctx); err != nil {
		m.logFailure.Do(func() {
			m.cfg.Logger.WarnContext(ctx, "tiercache: Sync failed, so a user may not see their write at once", "cause", err)
		})
	}
}
