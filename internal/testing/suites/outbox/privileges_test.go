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

func TestKeyExprKeepsTheMeaningThatItHadAtInstall(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.exec("CREATE FUNCTION twice(numeric) RETURNS numeric LANGUAGE sql AS 'SELECT 2 * $1'")
		w.install(outbox.Watch{Table: "users", Cache: "c", KeyExpr: []string{"twice({id})", "public.twice({team})", "lower({name})"}})
		guest := w.asGuest()
		for _, name := range []string{"twice(bigint)", "twice(integer)", "lower(varchar)"} {
			dbtest.Exec(t, guest, "CREATE FUNCTION "+name+" RETURNS text LANGUAGE sql AS $$ SELECT 'ran as ' || current_user $$")
		}
		dbtest.Exec(t, guest, "UPDATE users SET name = 'OLD' WHERE id = 1")
		w.wantRows("c key 2:14:old")
		wantError(t, w.box.Install(t.Context(), outbox.Watch{Table: "users", Cache: "d", KeyExpr: []string{"twice({id})"}}), "twice(bigint)", "another role")
	})
}

func TestFormerTriggerThatCannotBeMendedIsNamed(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install()
		w.exec("CREATE FUNCTION twice(bigint) RETURNS bigint LANGUAGE sql AS 'SELECT 2 * $1'")
		w.installAsFormerly(formerSet, `twice(NEW."id")`)
		wantError(t, w.box.Install(t.Context(), usersWatch), formerSet, "twice")
		w.rename(1, "both triggers work")
		w.wantRows("former key 2", "users key 1")
	})
}

// Each of these overloads would fit some statement better than the built-in does, if that
// statement left a type to be inferred.
func TestOutboxsOwnStatementsRunNoFunctionOfAnotherRole(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		guest, count := w.asGuest(), 0
		trap := func(name, args, result string) {
			dbtest.Exec(t, guest, fmt.Sprintf("CREATE FUNCTION %s(%s) RETURNS %s LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran %[1]s(%[2]s)'; END $$", name, args, result))
		}
		for _, o := range [][4]string{
			{"*", "float8", "integer", "float8"}, {"=", "oid", "regclass", "bool"}, {"=", "oid", "regtype", "bool"}, {"=", "oid", "regprocedure", "bool"},
			{"=", "oid", "integer", "bool"}, {"<>", "oid", "integer", "bool"}, {"||", "name", "text", "text"}, {"||", "text", "name", "text"}, {"||", "text", "regclass", "text"},
		} {
			count++
			trap(fmt.Sprint("trap", count), o[1]+", "+o[2], o[3])
			dbtest.Exec(t, guest, fmt.Sprintf("CREATE OPERATOR %s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = trap%d)", o[0], o[1], o[2], count))
		}
		trap("convert_to", "text, text", "bytea")
		trap("format", "text, name, name", "text")
		trap("pg_has_role", "oid, oid, varchar", "bool")
		trap("row_security_active", "regclass", "bool")
		w.install(usersWatch, outbox.Watch{Table: "users", Cache: "c", KeyExpr: []string{"lower({name})"}, Tags: []string{"all"}})
		p := w.startRelay(options{})
		p.hold(1, "old")
		w.rename(1, "new")
		p.hold(1, "new")
		must(t, w.box.Unwatch(t.Context(), "public.users"))
		if log := p.log.String(); strings.Contains(log, "ran ") {
			t.Errorf("Run has logged %s", log)
		}
	})
}

func TestOwnerOfAWatchedTableCannotBorrowTheInstallersPrivileges(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		guest := w.asGuest()
		dbtest.Exec(t, guest, "CREATE TABLE pets (name text)", "GRANT ALL ON pets TO app")
		w.install(outbox.Watch{Table: "pets", Cache: "plain", Key: []string{"name"}})
		w.install(outbox.Watch{Table: "pets", Cache: "lower", KeyExpr: []string{"lower({name})"}})
		dbtest.Exec(t, guest, "CREATE TYPE pet AS ENUM ('rex')", "ALTER TABLE pets ALTER name TYPE pet USING name::pet",
			"CREATE FUNCTION who(pet) RETURNS text LANGUAGE sql AS $$ SELECT 'ran as ' || current_user $$",
			"CREATE CAST (pet AS text) WITH FUNCTION who AS IMPLICIT", "INSERT INTO pets VALUES ('rex')")
		w.wantRowsInAnyOrder("plain key rex", "lower clear SQLSTATE 42804")
	})
}

func TestInstallRefusesAnOutboxThatAnotherRoleHasMade(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		guest := w.asGuest()
		box, err := outbox.New(guest, nil, outbox.Config{Dialect: outbox.Postgres})
		must(t, err)
		must(t, box.Install(t.Context()))
		dbtest.Exec(t, guest, "GRANT ALL ON tiercache_outbox, tiercache_outbox_state, tiercache_outbox_watches TO app")
		wantError(t, w.box.Install(t.Context(), usersWatch), "belongs to guest")
	})
}

func TestKeyExprCallsNoFunctionThatRunsAsItsCaller(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		w.exec("CREATE FUNCTION twice(n bigint) RETURNS bigint DETERMINISTIC SQL SECURITY INVOKER RETURN 2 * n")
		watch := outbox.Watch{Table: "users", Cache: "c", KeyExpr: []string{"twice({id})"}}
		wantError(t, w.box.Install(t.Context(), watch), "SQL SECURITY DEFINER")
		w.exec("ALTER FUNCTION twice SQL SECURITY DEFINER")
		w.install(watch)
		w.rename(2, "new")
		w.wantRows("c key 4")

		other := "other_" + w.database.Name
		dbtest.Exec(t, w.as("admin"), "CREATE DATABASE "+other, "GRANT EXECUTE ON "+other+".* TO app",
			"CREATE FUNCTION "+other+".twice(n bigint) RETURNS bigint DETERMINISTIC SQL SECURITY INVOKER RETURN 2 * n")
		box, err := outbox.New(w.as("app"), nil, outbox.Config{Dialect: outbox.MySQL})
		must(t, err)
		must(t, box.Install(t.Context(), watch))
		watch.KeyExpr = []string{"`" + other + "`.twice({id})"}
		wantError(t, box.Install(t.Context(), watch), "SQL SECURITY DEFINER")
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
