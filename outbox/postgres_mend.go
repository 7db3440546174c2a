package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
)

// This file mends older triggers whose watches are not known, and which can therefore not be
// made again. Their functions ran under the installer's search path.

// unsafeFunctions returns the end of a query for the functions of the sets that match a
// pattern, and whose search path is not safePath.
func (postgres) unsafeFunctions(outboxID, sets string) string {
	return fmt.Sprintf(`FROM pg_proc f JOIN pg_class c ON relnamespace = pronamespace
		WHERE c.oid = %s AND proname::text ~ '^%s$' AND proconfig::text IS DISTINCT FROM '{"search_path=%s"}'`, outboxID, sets, safePath)
}

// secure returns statements that give those functions the safe path, and the outbox's table
// by its full name. They first try each function's expressions under that path, since an
// error in one would otherwise be a writer's.
func (p postgres) secure(s schema, sets string) string {
	return fmt.Sprintf(`	DECLARE
		unsafe record;
		watched regclass;
		expressions text[];
	BEGIN
		FOR unsafe IN SELECT f.oid AS id, c.oid AS outbox, prosrc AS body %[1]s LOOP
			FOR watched, expressions IN SELECT DISTINCT tgrelid, regexp_matches(unsafe.body, %[3]s, 'g')
				FROM pg_trigger WHERE tgfoid = unsafe.id LOOP
				EXECUTE format('SELECT %%s FROM (SELECT (NULL::%%s).*) new, (SELECT (NULL::%%2$s).*) old WHERE false', expressions[1], watched);
			END LOOP;
			EXECUTE format('CREATE OR REPLACE FUNCTION %%s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = %[2]s AS %%L',
				unsafe.id::regprocedure, replace(unsafe.body, %[4]s, format('INSERT INTO %%s (', unsafe.outbox::regclass)));
		END LOOP;
	EXCEPTION WHEN undefined_function OR undefined_object OR undefined_table THEN
		RAISE 'in %%: %%', unsafe.id::regprocedure, SQLERRM;
	END;
`, p.unsafeFunctions("existing", sets), safePath, p.textLiteral(`item\) VALUES \((.*?)\);\n\t\t`), p.textLiteral("INSERT INTO "+s.rows+" ("))
}

func (p postgres) mendTriggers(s schema, sets string) []string {
	return []string{p.block(s, "", p.secure(s, sets))}
}

func (p postgres) listUnsafeTriggers(s schema) string {
	return "SELECT proname::text, pg_has_role(proowner, 'USAGE') " + p.unsafeFunctions(p.relationID(s.rows), s.anySet())
}

// mendUnsafeTriggers mends the outbox's triggers, whichever watches they were made for. Only
// its owner can change a function, and a service that runs under another role must still start.
func (e editor) mendUnsafeTriggers(ctx context.Context, log *slog.Logger) error {
	query := e.listUnsafeTriggers(e.schema)
	if query == "" {
		return nil
	}
	type function struct {
		set   string
		owned bool
	}
	functions, err := queryAll(ctx, e.client, func(rows *sql.Rows) (f function, err error) {
		err = rows.Scan(&f.set, &f.owned)
		return f, err
	}, query)
	for _, f := range functions {
		if !f.owned {
			log.ErrorContext(ctx, "tiercache: a trigger of the outbox lets other roles run code as its owner; "+
				"run Install, or the statements of InstallSQL, as that owner", "function", f.set)
		} else if failure := e.run(ctx, e.mendTriggers(e.schema, f.set)...); failure != nil {
			err = errors.Join(err, fmt.Errorf("the triggers of %s are unsafe and cannot be mended, so call Install or Remove for their watches: %w", f.set, failure))
		}
	}
	return err
}
