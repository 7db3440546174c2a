package outbox

import (
	"fmt"
	"strings"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// Code that runs with the installer's privileges needs a search path with no schema in which
// another role can create anything: an overload there can match better than PostgreSQL's own
// function, wherever the schema stands.
const safePath = "pg_catalog, pg_temp"

// dollarQuoted picks a delimiter that no name in the body can contain.
func dollarQuoted(body string) string {
	mark := fmt.Sprintf("$q%08x$", uint32(format.Hash(body)))
	return mark + "\n" + body + mark
}

// relationID returns an expression that finds a table on the session's search path. Like every
// call and comparison outside a block, it fits a built-in exactly, so no overload can fit better.
func (p postgres) relationID(quotedName string) string {
	return "pg_catalog.to_regclass(" + p.textLiteral(quotedName) + ")::oid"
}

// block returns one statement, and so one transaction, that runs others under the safe path.
// They find the outbox's schema in the variable home, the full names of its tables in outbox,
// state and registry, and the given table, if any, in watched.
//
// Processes take turns at it. It then waits for a table's lock a little longer than autovacuum
// takes to give way. It puts the settings back, since a migration's transaction may go on.
func (p postgres) block(s schema, table string, statements ...string) string {
	home, watched := "pg_catalog.current_schema()", "NULL"
	if name, _, ok := strings.Cut(s.name, "."); ok {
		home = p.textLiteral(name)
	}
	if table != "" {
		watched = p.textLiteral(p.quoteTable(table)) + "::regclass"
	}
	return "DO " + dollarQuoted(fmt.Sprintf(`DECLARE
	former_timeout text := pg_catalog.current_setting('lock_timeout');
	former_path text := pg_catalog.current_setting('search_path');
	home text := %s;
	existing oid := %s;
	watched regclass := %s;
	outbox text; state text; registry text; definition text; bound text; routine text;
	each record;
BEGIN
	PERFORM pg_catalog.set_config('search_path', '%s', true);
	home := coalesce((SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = existing), quote_ident(home));
	IF home IS NULL THEN
		RAISE 'the search path has no schema for the outbox; put one in Config.Table';
	END IF;
	outbox := home || '."%s"'; state := home || '."%[5]s_state"'; registry := home || '."%[5]s_watches"';
	PERFORM set_config('lock_timeout', '10s', true);
	PERFORM pg_advisory_xact_lock(%d);
	PERFORM set_config('lock_timeout', '1200ms', true);
	%s
	PERFORM set_config('lock_timeout', former_timeout, true), set_config('search_path', former_path, true);
END `, home, p.relationID(s.rows), watched, safePath, s.unqualifiedName(), int64(format.Hash(s.name)>>1), strings.Join(statements, "\n\t")))
}

// checkOwners refuses to write to tables whose owner could give them triggers or defaults, which
// would run with privileges that this owner lacks.
const checkOwners = `FOR each IN SELECT oid::regclass AS name, relowner::regrole AS owner FROM pg_class
		WHERE oid IN (to_regclass(outbox), to_regclass(state), to_regclass(registry)) AND NOT pg_has_role(relowner, current_user, 'MEMBER') LOOP
		RAISE 'table % belongs to %, who could then run code as %; install as that role', each.name, each.owner, current_user;
	END LOOP;`
