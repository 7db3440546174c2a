package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/tiercache/tiercache/cmd/internal/sqldb"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
)

type outboxCmd struct {
	SQL      outboxSQLCmd      `cmd:"" name:"sql" help:"Print the SQL that installs an outbox and its triggers, or removes the triggers."`
	Backlog  outboxBacklogCmd  `cmd:"" help:"Show how many rows Redis lacks, and whether a relay is at work."`
	Triggers outboxTriggersCmd `cmd:"" help:"List the outbox's triggers, and the watches that they were made for."`
	Relay    outboxRelayCmd    `cmd:"" help:"Deliver the outbox's rows to Redis, until interrupted."`
}

// outboxName is a flag of every outbox command.
type outboxName struct {
	OutboxTable string `default:"tiercache_outbox" help:"The services' outbox.Config.Table."`
}

// outboxTarget is the flags that say which outbox to use.
type outboxTarget struct {
	DB   string     `placeholder:"URL" env:"TIERCACHE_DB,DATABASE_URL" help:"The primary database: a postgres:// or mysql:// URL, or a SQLite file."`
	Name outboxName `embed:""`
}

var dialectOfKind = map[sqldb.Kind]outbox.Dialect{sqldb.Postgres: outbox.Postgres, sqldb.MySQL: outbox.MySQL, sqldb.SQLite: outbox.SQLite}

// connect returns a database that has answered. It must be closed.
func (o outboxTarget) connect(ctx context.Context, timeout time.Duration) (*sqldb.DB, error) {
	addr := strings.TrimSpace(o.DB)
	if sqldb.InMemory(addr) {
		return nil, usagef("name a database with --db or TIERCACHE_DB, as in postgres://host/shop")
	}
	db, err := sqldb.Open(addr)
	if err == nil && db.Kind == sqldb.SQLite { // The driver would make a new file of a misspelt name.
		if _, err = os.Stat(db.Name); err != nil {
			_ = db.Close()
		}
	}
	// What names no file may be a server's address in a form that is unknown here, with a password.
	if missing, ok := errors.AsType[*os.PathError](err); ok {
		return nil, usagef("--db is neither a postgres:// or mysql:// URL, nor a SQLite file: %w", missing.Err)
	} else if err != nil {
		return nil, usagef("--db: %w", err)
	}
	if err := db.Reach(ctx, timeout); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("cannot use the database at %s: %w", db.Name, err)
	}
	return db, nil
}

// open returns the outbox in db and its state, so it fails if the outbox is not installed.
func (o outboxTarget) open(ctx context.Context, db *sqldb.DB, store *l2.Store, cfg outbox.Config) (*outbox.Outbox, outbox.Stats, error) {
	cfg.Dialect, cfg.Table = dialectOfKind[db.Kind], o.Name.OutboxTable
	box, err := outbox.New(db.DB, store, cfg)
	if err != nil {
		return nil, outbox.Stats{}, inFlagsTerms(err)
	}
	stats, err := box.ReadStats(ctx)
	if err != nil {
		return nil, stats, withAdvice(fmt.Errorf("%s: %w", db.Name, err), `Check --outbox-table, and that the SQL from "tiercache outbox sql" was run there.`)
	}
	return box, stats, nil
}

type outboxBacklogCmd struct {
	Outbox outboxTarget `embed:""`
}

type backlog struct {
	Database   string  `json:"database"`
	Outbox     string  `json:"outbox"`
	HasRelay   bool    `json:"has_relay"`
	Rows       int64   `json:"backlog"`
	LagSeconds float64 `json:"lag_seconds"`
}

func (c *outboxBacklogCmd) Run(ctx context.Context, t *target, con *console) error {
	db, err := c.Outbox.connect(ctx, t.Timeout)
	if err != nil {
		return err
	}
	defer db.Close()
	_, stats, err := c.Outbox.open(ctx, db, nil, outbox.Config{})
	if err != nil {
		return err
	}
	return con.print(backlog{db.Name, c.Outbox.Name.OutboxTable, stats.HasRelay, stats.Backlog, stats.Lag.Seconds()})
}

func (b backlog) text() string {
	var t table
	t.row("Outbox\t%s in %s", b.Outbox, b.Database)
	if b.HasRelay {
		t.row("Relay\tat work")
	} else {
		t.row("Relay\tnone: no process runs one, or none can write to Redis")
	}
	if b.Rows == 0 {
		t.row("Backlog\tnone")
	} else {
		t.row("Backlog\tabout %s", count(int(b.Rows), "row"))
		t.row("Oldest row\t%v old", rounded(time.Duration(b.LagSeconds*float64(time.Second))))
	}
	return t.String()
}

type outboxRelayCmd struct {
	Outbox outboxTarget `embed:""`
	Limit  tagLimit     `embed:""`
}

func (c *outboxRelayCmd) Run(ctx context.Context, t *target, con *console) error {
	return unlessInterrupted(ctx, c.relay(ctx, t, con))
}

// relay fails at once if it cannot use either server, since the cause is then most often
// a wrong address. It rides out any later outage.
func (c *outboxRelayCmd) relay(ctx context.Context, t *target, con *console) error {
	db, err := c.Outbox.connect(ctx, t.Timeout)
	if err != nil {
		return err
	}
	defer db.Close()
	s, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	log := con.logger()
	store, err := s.newStore(l2.Config{MaxTags: c.Limit.MaxTags, Logger: log})
	if err != nil {
		return err
	}
	defer store.Close()
	box, stats, err := c.Outbox.open(ctx, db, store, outbox.Config{Logger: log})
	if err != nil {
		return err
	}

	message := "tiercache: started"
	if stats.HasRelay {
		message += "; another process is the outbox's relay, so this one stands by"
	}
	log.Info(message, "database", db.Name, "redis", s.name, "prefix", s.prefix, "backlog", stats.Backlog)
	err = box.Run(ctx)
	stats = box.Stats()
	log.Info("tiercache: stopped", "relayed", stats.Relayed, "bad_rows", stats.BadRows)
	return err
}
