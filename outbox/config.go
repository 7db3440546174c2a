package outbox

import (
	"cmp"
	"log/slog"
	"regexp"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/base/check"
)

// Dialect is a kind of database.
type Dialect int

// The dialects.
const (
	Postgres Dialect = iota + 1
	MySQL            // MariaDB too.
	SQLite
)

// tableName leaves room for the suffixes of the triggers' names, within 63 bytes.
var tableName = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,35}$`)

// Config configures an Outbox. A zero field picks its default.
type Config struct {
	// Dialect is required.
	Dialect Dialect
	// Table names the outbox's table. Others have that name with "_state", "_watches" and "_members" added.
	// Each Redis deployment, and each l2.Config.Prefix, needs an outbox of its own. On
	// PostgreSQL the name may start with a schema. The default is "tiercache_outbox".
	Table string
	// Logger gets changes of state. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) resolve() (Config, error) {
	c.Table = cmp.Or(c.Table, "tiercache_outbox")
	c.Logger = cmp.Or(c.Logger, slog.Default())

	var f check.Fields
	check.Require(&f, dialects[c.Dialect] != nil, "Dialect", c.Dialect, "outbox.Postgres, outbox.MySQL or outbox.SQLite")
	check.Require(&f, tableName.MatchString(c.Table) && (c.Dialect == Postgres || !strings.Contains(c.Table, ".")),
		"Table", strconv.Quote(c.Table), "up to 36 of a-z 0-9 _ that start with no digit, after a schema and a dot only on PostgreSQL")
	return c, f.Err("outbox: Config")
}
