// Package users is a cached data-access layer for a table that is read by id,
// by e-mail address and in pages. docs/loaders.md gives the reasons.
package users

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// Schema is for SQLite. Its checks keep every stored address and team short
// enough to be a cache key.
const Schema = `
CREATE TABLE users (
	id    INTEGER PRIMARY KEY AUTOINCREMENT,
	email TEXT NOT NULL UNIQUE CHECK (octet_length(email) BETWEEN 1 AND 254),
	team  TEXT NOT NULL CHECK (octet_length(team) BETWEEN 1 AND 100),
	name  TEXT NOT NULL
);
CREATE INDEX users_by_team ON users (team, id);`

// User is a row.
type User struct {
	ID                int64
	Email, Team, Name string
}

// Service reads users through caches, and keeps those right when it writes.
type Service struct {
	db      *sql.DB
	byID    *tiered.Cache[int64, User]
	byEmail *tiered.Cache[string, User]
	pages   *tiered.Cache[Page, []int64]
}

// Open returns a service, which must be closed. Open db with _txlock=immediate,
// so that a row cannot change between a transaction's read and its write.
func Open(db *sql.DB, store *l2.Store, ceiling *limiter.Limiter) (*Service, error) {
	s := &Service{db: db}
	var err error
	s.byID, err = tiered.New(tiered.Config[int64, User]{
		Name: "users.id", TTL: time.Hour, L2: store, Limiter: ceiling,
		LoadMany: s.loadByID,
	})
	if err != nil {
		return nil, err
	}
	s.byEmail, err = tiered.New(tiered.Config[string, User]{
		Name: "users.email", TTL: time.Hour, L2: store, Limiter: ceiling,
		Load: s.loadByEmail,
	})
	if err != nil {
		return nil, errors.Join(err, s.byID.Close())
	}
	s.pages, err = tiered.New(tiered.Config[Page, []int64]{
		Name: "users.pages", TTL: time.Hour, L2: store, Limiter: ceiling,
		Load: s.loadPage,
		Tags: func(p Page, _ []int64) []string { return []string{p.Team} },
	})
	if err != nil {
		return nil, errors.Join(err, s.byID.Close(), s.byEmail.Close())
	}
	return s, nil
}

// WaitReady waits until the caches hear other instances' writes, or ctx ends.
func (s *Service) WaitReady(ctx context.Context) error {
	return errors.Join(s.byID.WaitReady(ctx), s.byEmail.WaitReady(ctx), s.pages.WaitReady(ctx))
}

// Close closes the caches, and leaves the store and the database open.
func (s *Service) Close() error {
	return errors.Join(s.byID.Close(), s.byEmail.Close(), s.pages.Close())
}

// ByID returns a user, or tiered.ErrNotFound.
func (s *Service) ByID(ctx context.Context, id int64) (User, error) {
	return s.byID.Get(ctx, id)
}

// ByEmail returns a user, or tiered.ErrNotFound. It ignores case.
func (s *Service) ByEmail(ctx context.Context, email string) (User, error) {
	return s.byEmail.Get(ctx, normalize(email))
}

// normalize gives an address its one spelling, in the table and as a key.
func normalize(email string) string { return strings.ToLower(strings.TrimSpace(email)) }

func (s *Service) loadByEmail(ctx context.Context, email string) (User, error) {
	return scan(s.db.QueryRowContext(ctx, selectUsers+"WHERE email = ?", email))
}

func (s *Service) loadByID(ctx context.Context, ids []int64) (map[int64]User, error) {
	args := make([]any, len(ids))
	for i, id := range ids {
		args[i] = id
	}
	rows, err := s.db.QueryContext(ctx, selectUsers+"WHERE id IN (?"+strings.Repeat(", ?", len(ids)-1)+")", args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := make(map[int64]User, len(ids))
	for rows.Next() {
		u, err := scan(rows)
		if err != nil {
			return nil, err
		}
		found[u.ID] = u
	}
	// Without rows.Err, a query that broke off would cache the rest as absent.
	return found, rows.Err()
}

const selectUsers = "SELECT id, email, team, name FROM users "

func scan(row interface{ Scan(...any) error }) (User, error) {
	var u User
	err := row.Scan(&u.ID, &u.Email, &u.Team, &u.Name)
	return u, err
}
