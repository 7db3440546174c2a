package replica

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/base/check"
)

// Dialect is a kind of database.
type Dialect int

// The dialects.
const (
	Postgres Dialect = iota + 1 // With physical replication.
	MySQL                       // With gtid_mode ON. MariaDB too, with a binary log.
)

// Config configures a Fence. A zero field picks its default.
type Config struct {
	// Dialect is required.
	Dialect Dialect
	// Wait is the longest that a read waits for the replica to catch up. The default is 25ms.
	Wait time.Duration
	// Timeout is how long a server may take to give a connection and its position. A replica
	// that takes longer counts as dead. It does not limit your queries. The default is 500ms.
	Timeout time.Duration
	// Logger is told why the replica cannot be used, once a minute at most. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) resolve() (Config, error) {
	c.Wait, c.Timeout = cmp.Or(c.Wait, 25*time.Millisecond), cmp.Or(c.Timeout, 500*time.Millisecond)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	var f check.Fields
	check.Require(&f, dialects[c.Dialect] != nil, "Dialect", c.Dialect, "replica.Postgres or replica.MySQL")
	check.Require(&f, c.Wait > 0, "Wait", c.Wait, "0 or more")
	check.Require(&f, c.Timeout > 0, "Timeout", c.Timeout, "0 or more")
	return c, f.Err("replica: Config")
}
