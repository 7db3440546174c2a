package users_test

import (
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/tiercache/tiercache/examples/users"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// instance stands for one process, with its own pool and its own path to Redis.
type instance struct {
	*users.Service
	t       *testing.T
	db      *sql.DB
	link    *redistest.Link
	store   *l2.Store
	ceiling *limiter.Limiter
}

// startFleet returns two instances on one database and one Redis.
func startFleet(t *testing.T) (a, b *instance) {
	t.Parallel()
	server := redistest.Start(t)
	dsn := filepath.Join(t.TempDir(), "users.db") +
		"?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
	start := func() *instance {
		in := &instance{t: t, link: redistest.NewLink(t, server.Addr())}
		var err error
		in.db, err = sql.Open("sqlite", dsn)
		check(t, err)
		in.store, err = l2.New(in.link.Client(), l2.Config{Timeout: 30 * time.Second, Logger: slog.New(slog.DiscardHandler)})
		check(t, err)
		in.ceiling, err = limiter.New(limiter.Config{MaxWait: 30 * time.Second})
		check(t, err)
		in.Service, err = users.Open(in.db, in.store, in.ceiling)
		check(t, err)
		t.Cleanup(func() { check(t, errors.Join(in.Close(), in.store.Close(), in.db.Close())) })
		check(t, in.WaitReady(t.Context()))
		return in
	}
	a, b = start(), start()
	_, err := a.db.ExecContext(t.Context(), users.Schema)
	check(t, err)
	return a, b
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (in *instance) loads() uint64 { return in.ceiling.Stats().Loads }

func (in *instance) create(email, team string) (u users.User) {
	in.t.Helper()
	check(in.t, in.Write(in.t.Context(), func(tx *users.Tx) (err error) {
		u, err = tx.Create(in.t.Context(), users.User{Email: email, Team: team})
		return err
	}))
	return u
}

// update writes the rows in one transaction.
func (in *instance) update(rows ...users.User) error {
	return in.Write(in.t.Context(), func(tx *users.Tx) error {
		for _, u := range rows {
			if err := tx.Update(in.t.Context(), u); err != nil {
				return err
			}
		}
		return nil
	})
}

// pause runs call until it sends Redis something that contains text. resume
// lets it finish.
func (in *instance) pause(text string, call func() error) (resume func()) {
	in.t.Helper()
	held, release := in.link.HoldNext(text)
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case <-held:
	case <-time.After(30 * time.Second):
		in.t.Fatalf("nothing with %q was sent", text)
	}
	return func() {
		release()
		check(in.t, <-done)
	}
}

// view is what a service answers about one id, one address and one team. An
// absent user is the zero User.
type view struct {
	byID, byEmail users.User
	team          []users.User
}

func only(u users.User) view { return view{u, u, []users.User{u}} }

func (v view) equal(w view) bool {
	return v.byID == w.byID && v.byEmail == w.byEmail && slices.Equal(v.team, w.team)
}

// look reads under each of keys' keys. Any goroutine may call it.
func (in *instance) look(keys users.User) view {
	ctx := in.t.Context()
	found := func(u users.User, err error) users.User {
		if err != nil && !errors.Is(err, tiered.ErrNotFound) {
			in.t.Error(err)
		}
		return u
	}
	v := view{byID: found(in.ByID(ctx, keys.ID)), byEmail: found(in.ByEmail(ctx, keys.Email))}
	for page := (&users.Page{Team: keys.Team}); page != nil; {
		list, next, err := in.List(ctx, *page)
		if err != nil {
			in.t.Error(err)
		}
		v.team, page = append(v.team, list...), next
	}
	return v
}

// sees is for the writer, which owes the answer at once.
func (in *instance) sees(keys users.User, want view) {
	in.t.Helper()
	if got := in.look(keys); !got.equal(want) {
		in.t.Fatalf("under the keys of %v:\n got %+v\nwant %+v", keys, got, want)
	}
}

// comesToSee is for another instance, which hears of a write on the feed.
func (in *instance) comesToSee(keys users.User, want view) {
	in.t.Helper()
	redistest.Eventually(in.t, "a write to show under the keys of "+keys.Email, func() bool { return in.look(keys).equal(want) })
}
