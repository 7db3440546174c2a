package table

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

// Config configures a DB. Only Dialect is required, and a zero field picks its default.
type Config struct {
	// Dialect is outbox.Postgres, outbox.MySQL (MariaDB too) or outbox.SQLite.
	Dialect outbox.Dialect
	// Replica takes the loads for which it has caught up, and the primary the others. No load is
	// older than the primary was when it began. It is not for SQLite.
	Replica *sql.DB
	// Name names the fleet's budget, and starts the name of each cache: up to 32 of A-Z a-z 0-9 _ -.
	// The default is "db". Databases that have one name on one Redis never get each other's values,
	// but they share the ceiling and evict each other's entries.
	Name string
	// TTL is the longest that a value is fresh if nothing is written. The default is 1h.
	TTL time.Duration
	// Limits is the ceiling on the loads of the whole fleet.
	Limits limiter.Config
	// MaxBytes bounds the memory of all the DB's caches together. The default is 256 MiB.
	MaxBytes int64
	// OutboxTable is the outbox's Config.Table.
	OutboxTable string
	// AuditRate is each cache's tiered.Config.AuditRate. The default is none.
	AuditRate float64
	// Logger gets changes of state. The default is slog.Default().
	Logger *slog.Logger
	// Tracer comes from package tracing. The default is none.
	Tracer *tiered.Tracer
}

var validName = regexp.MustCompile(`^[\w-]{1,32}$`)

// resolve leaves the fields that it only passes on to those who take them.
func (c Config) resolve() (Config, error) {
	c.Name = cmp.Or(c.Name, "db")
	c.TTL = cmp.Or(c.TTL, time.Hour)
	c.MaxBytes = cmp.Or(c.MaxBytes, 256<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	var errs []error
	if dialects[c.Dialect] == nil {
		errs = append(errs, fmt.Errorf("table: Config.Dialect is %d, want outbox.Postgres, outbox.MySQL or outbox.SQLite", c.Dialect))
	}
	if c.Replica != nil && c.Dialect == outbox.SQLite {
		errs = append(errs, errors.New("table: Config.Replica is set, and SQLite has no replicas"))
	}
	if !validName.MatchString(c.Name) {
		errs = append(errs, fmt.Errorf("table: Config.Name is %q, want up to 32 of A-Z a-z 0-9 _ -", c.Name))
	}
	if c.TTL < 0 {
		errs = append(errs, fmt.Errorf("table: Config.TTL is %v, want 0 or more", c.TTL))
	}
	if c.MaxBytes < 0 {
		errs = append(errs, fmt.Errorf("table: Config.MaxBytes is %d, want 0 or more", c.MaxBytes))
	}
	if !(c.AuditRate >= 0) {
		errs = append(errs, fmt.Errorf("table: Config.AuditRate is %v, want 0 or more", c.AuditRate))
	}
	return c, errors.Join(errs...)
}
