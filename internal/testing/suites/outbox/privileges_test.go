//go:build databases && linux

package outbox_test

import (
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/outbox"
)

// asGuest returns a connection of a role that may update users and create objects in public.
func (w *world) asGuest() *sql.DB {
	w.exec("GRANT SELECT, UPDATE ON users TO guest", "GRANT CREATE ON SCHEMA public TO guest")
	guest := w.database
	guest.User = "guest"
	return guest.Open(w.t)
}

// overload matches the triggers' call better than PostgreSQL's own function does.
const overload = `CREATE FUNCTION public.convert_to(text, text) RETURNS bytea LANGUAGE sql
	AS $$ SELECT ('ran as ' || current_user)::bytea $$`

// installAsFormerly makes the function and the triggers of a set as release 72e742b did.
func (w *world) installAsFormerly(set, key string) {
	w.exec(fmt.Sprintf(`CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
		SET search_path = "$user", public, pg_temp AS $q$
	BEGIN
		CASE TG_OP
		WHEN 'UPDATE' THEN
			INSERT INTO "tiercache_outbox" (cache, kind, item) VALUES ('former', 'key', convert_to(coalesce((%s)::text COLLATE "C", '%%null'), 'UTF8'));
		END CASE;
		RETURN NULL;
	END $q$`, set, key),
		fmt.Sprintf("CREATE TRIGGER %s_write AFTER UPDATE ON users FOR EACH ROW EXECUTE FUNCTION %[1]s()", set))
}

const formerSet = "tiercache_outbox_0000000000000000"

func TestTriggerRunsNoFunctionOfAnotherRole(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install(usersWatch)
		dbtest.Exec(t, w.asGuest(), overload, "UPDATE users SET name = 'new' WHERE id = 1")
		w.wantRows("users key 1")
	})
}

func TestFormerTriggersGetASafeSearchPath(t *testing.T) {
	for name, install := range map[string]func(*world){
		"by Install": func(w *world) { w.install(usersWatch) },
		"by InstallSQL": func(w *world) {
			statements, err := outbox.InstallSQL(outbox.Config{Dialect: outbox.Postgres}, usersWatch)
			must(w.t, err)
			w.exec(statements...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, postgreses, func(t *testing.T, w *world) {
				w.install()
				w.installAsFormerly(formerSet, `NEW."id"`)
				guest := w.asGuest()
				dbtest.Exec(t, guest, overload, "UPDATE users SET name = 'new' WHERE id = 1")
				w.wantRows("former key ran as app")
				install(w)
				dbtest.Exec(t, guest, "UPDATE users SET name = 'newer' WHERE id = 1")
				w.wantRows("former key 1", "users key 1")
			})
		})
	}
}

func TestKeyExprNamesTheSchemaOfItsOwnFunctions(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.exec("CREATE FUNCTION twice(bigint) RETURNS bigint LANGUAGE sql AS 'SELECT 2 * $1'")
		watch := outbox.Watch{Table: "users", Cache: "c", KeyExpr: []string{"twice({id})"}}
		wantError(t, w.box.Install(t.Context(), watch), "twice", "with its schema")
		w.rename(1, "no trigger was left")
		w.wantRows()

		w.installAsFormerly(formerSet, `twice(NEW."id")`)
		watch.KeyExpr = []string{"public.twice({id})"}
		wantError(t, w.box.Install(t.Context(), watch), formerSet, "twice", "with its schema")
		w.rename(1, "both triggers work")
		w.wantRows("former key 2", "c key 2")
	})
}

func TestRoleThatCannotMendATriggerStillStarts(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.installAsFormerly(formerSet, `NEW."id"`)
		w.exec("GRANT SELECT ON tiercache_outbox, tiercache_outbox_state TO guest")
		var log strings.Builder
		box, err := outbox.New(w.asGuest(), nil, outbox.Config{Dialect: outbox.Postgres, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		must(t, err)
		must(t, box.Install(t.Context(), usersWatch))
		if !strings.Contains(log.String(), "level=ERROR") || !strings.Contains(log.String(), formerSet) {
			t.Errorf("The log has %q, want an error that names the function.", &log)
		}
	})
}
