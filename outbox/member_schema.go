package outbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/tiercache/tiercache/internal/limit/budget"
)

const membersSuffix = "_members"

var errMembersOwner = errors.New("it is missing, or belongs to a role that does not own the outbox")

func (s schema) members() string { return s.quoteTable(s.name + membersSuffix) }

// memberColumns has no index but the primary key, so that PostgreSQL can reuse a row's page.
func memberColumns(text string) string {
	return fmt.Sprintf("(budget %s NOT NULL, id %[1]s NOT NULL, seq bigint NOT NULL, written_at bigint NOT NULL, words %[1]s NOT NULL, PRIMARY KEY (budget, id))", text)
}

// defaultRow is a query for the row budget.DefaultID, but for the name of the table of state.
// If a relay has worked before the table of members was made, processes of an earlier release
// may hold the whole budget, and only Redis can tell.
var defaultRow = fmt.Sprintf("SELECT '', '%s', 0, 0, CASE WHEN relay = 0 THEN '0' ELSE '%d' END FROM ", budget.DefaultID, budget.Whole)

// insertIfNew returns a statement that inserts rows, unless their keys are taken.
func (s schema) insertIfNew(table, rows string) string {
	switch s.dialect.(type) {
	case mysql:
		return "INSERT IGNORE INTO " + table + " " + rows
	case sqlite:
		return "INSERT OR IGNORE INTO " + table + " " + rows
	}
	return "INSERT INTO " + table + " " + rows + " ON CONFLICT DO NOTHING"
}

// createMembers gives the table to whoever may update the state, so that Run needs no new grant.
func (p postgres) createMembers(s schema) string {
	return p.block(s, "", checkOwners, fmt.Sprintf(`definition := home || '."%s"';
	IF to_regclass(definition) IS NULL THEN
		EXECUTE 'CREATE TABLE ' || definition || ' %s WITH (fillfactor = 50)';
		EXECUTE 'INSERT INTO ' || definition || %s || state;
		FOR each IN SELECT grantee FROM pg_class, aclexplode(relacl) WHERE oid = state::regclass AND privilege_type = 'UPDATE' LOOP
			EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %%s TO %%s', definition, coalesce(nullif(each.grantee, 0)::regrole::text, 'PUBLIC'));
		END LOOP;
	END IF;`, s.unqualifiedName()+membersSuffix, memberColumns("text"), p.textLiteral(" "+defaultRow)))
}

// createMembers returns statements that make the table of members, once the others are there.
// On SQLite, Run does that.
func (s schema) createMembers() []string {
	switch d := s.dialect.(type) {
	case postgres:
		return []string{d.createMembers(s)}
	case mysql:
		return []string{
			"CREATE TABLE IF NOT EXISTS " + s.members() + " " + memberColumns("varbinary(255)") + " ENGINE = InnoDB",
			s.insertIfNew(s.members(), defaultRow+s.state),
		}
	}
	return nil
}

// installMembers changes nothing if the table is there, and so needs no privilege then.
func (e editor) installMembers(ctx context.Context) error {
	switch d := e.dialect.(type) {
	case postgres:
		if d.checkMembersOwner(ctx, e.client) == nil {
			return nil
		}
	case mysql:
		if id, _ := queryOne[string](ctx, e.client, "SELECT id FROM "+e.members()+" WHERE budget = ''"); id != "" {
			return nil
		}
	}
	return e.run(ctx, e.createMembers()...)
}

// uninstallMembers drops the table, or SQLite's file.
func (e editor) uninstallMembers(ctx context.Context) error {
	if _, ok := e.dialect.(sqlite); ok {
		if file, _ := e.membersFile(ctx); file != "" {
			_ = os.Remove(file) // There is none unless Run was called.
		}
	}
	return e.run(ctx, "DROP TABLE IF EXISTS "+e.members())
}

// membersFile is not SQLite's file of state, whose lock the relay needs. It is empty for a database in memory.
func (c client) membersFile(ctx context.Context) (string, error) {
	file, err := c.stateFile(ctx)
	if file == "" {
		return "", err
	}
	return strings.TrimSuffix(file, ".state") + ".members", nil
}

// openMembers returns a client for the table of members, and the table's name there.
func (o *Outbox) openMembers(ctx context.Context) (c client, name string, err error) {
	t := o.newTable()
	switch d := o.schema.dialect.(type) {
	case postgres:
		return t.client, t.members(), d.checkMembersOwner(ctx, t.client)
	case sqlite:
		name, err = t.createSQLiteMembers(ctx)
		return t.client, name, err
	}
	return t.client, t.members(), nil
}

// checkMembersOwner refuses a table that another role has made under that name. Its triggers
// would run with this process's privileges.
func (p postgres) checkMembersOwner(ctx context.Context, c client) error {
	trusted, err := queryOne[bool](ctx, c, fmt.Sprintf("SELECT pg_catalog.pg_has_role(m.relowner, s.relowner, 'MEMBER'::text) OR pg_catalog.pg_has_role(m.relowner, r.oid, 'MEMBER'::text) "+
		"FROM pg_catalog.pg_class m, pg_catalog.pg_class s, pg_catalog.pg_roles r WHERE m.oid = %s AND s.oid = %s AND r.rolname = current_user", p.relationID(c.members()), p.relationID(c.state)))
	if err == nil && !trusted {
		return errMembersOwner
	}
	return err
}

// createSQLiteMembers has t use a file beside the database, and returns the table's name. Only
// an earlier release has ever been the relay in the user's file.
func (t *table) createSQLiteMembers(ctx context.Context) (name string, err error) {
	if err := t.checkFormat(ctx); err != nil { // After Uninstall, nothing must come back.
		return "", err
	}
	file, err := t.membersFile(ctx)
	if err != nil {
		return "", err
	}
	if name = t.members(); file != "" {
		name = "tiercache.members"
		t.lend = func(ctx context.Context, use func(conn) error) error { return withAttached(ctx, t.db, file, use) }
	}
	if _, err = t.exec(ctx, "CREATE TABLE IF NOT EXISTS "+name+" "+memberColumns("text")); err == nil {
		_, err = t.exec(ctx, t.insertIfNew(name, defaultRow+t.state))
	}
	return name, err
}
