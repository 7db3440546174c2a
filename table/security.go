package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/outbox"
)

// Row-level security may come after Start. The outbox then clears the table's caches, and
// each load and each scan for a filter looks for itself, since a policy fails no query and only hides rows.

var errRowSecurity = errors.New("the table has got row-level security since Start, and a cache would show every caller the same rows")

// negativeOffset is the code with which PostgreSQL fails a guarded query.
const negativeOffset = "2201X"

// guard returns the end of a query that fails if the table has row-level security which Start would
// have refused. Unlike a condition, an offset is computed even if no row is visible.
func (p *plan) guard() string {
	if p.db.cfg.Dialect != outbox.Postgres {
		return ""
	}
	test := "relrowsecurity"
	if p.query.BypassRowSecurity {
		test = "row_security_active(oid)"
	}
	name := fmt.Sprintf("convert_from(decode('%x', 'hex'), 'UTF8')", p.table) // It needs no escapes.
	return " OFFSET (SELECT CASE WHEN " + test + " THEN -1 ELSE 0 END FROM pg_catalog.pg_class WHERE oid = (SELECT to_regclass(" + name + ")))"
}

// checkGuard follows a Batch's own query.
func (p *plan) checkGuard(ctx context.Context, conn Querier) error {
	if guard := p.guard(); guard != "" {
		return explainGuard(eachRow(ctx, conn, "SELECT 1"+guard, nil, func(*sql.Rows) error { return nil }))
	}
	return nil
}

func explainGuard(err error) error {
	if sqlState(err) == negativeOffset {
		return errRowSecurity
	}
	return err
}
