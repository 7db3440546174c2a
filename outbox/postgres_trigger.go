package outbox

import (
	"fmt"
	"slices"
)

func (p postgres) tryWatches(s schema, t triggerSet) string {
	return p.block(s, t.table, pgFunction{p, s, t}.define()...)
}

// family returns a query's WITH clause for a table and all that inherit from it, partitions included.
func family(table string) string {
	return "WITH RECURSIVE family (member) AS (SELECT " + table + "::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member)"
}

// createTriggers lets only the tables' owners attach the function, which they do when they add a
// partition. A partition gets its parent's trigger, and another child needs its own. The triggers
// also fire for logical replication, if the installer may have them do so.
func (p postgres) createTriggers(s schema, t triggerSet, _ layout) []string {
	attach := fmt.Sprintf(`IF row_security_active(outbox) OR NOT has_table_privilege(outbox, 'INSERT') THEN
		RAISE 'row-level security or a missing privilege keeps %% from writing to %%', current_user, outbox;
	END IF;
	routine := home || '.%[1]s()';
	EXECUTE format('CREATE OR REPLACE FUNCTION %%s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = %[2]s AS %%L', routine, definition);
	EXECUTE format('ALTER FUNCTION %%s OWNER TO CURRENT_USER', routine);
	FOR each IN SELECT grantee FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) WHERE oid = routine::regprocedure AND grantee <> proowner LOOP
		EXECUTE format('REVOKE ALL ON FUNCTION %%s FROM %%s CASCADE', routine, coalesce(nullif(each.grantee, 0)::regrole::text, 'PUBLIC'));
	END LOOP;
	FOR each IN %[3]s SELECT relowner FROM family JOIN pg_class ON oid = member WHERE relkind = 'p' LOOP
		EXECUTE format('GRANT EXECUTE ON FUNCTION %%s TO %%s', routine, each.relowner::regrole);
	END LOOP;
	FOR each IN %[3]s SELECT member, t.* FROM family JOIN pg_class ON oid = member,
		(VALUES ('%[1]s_write', 'INSERT OR UPDATE OR DELETE', 'ROW'), ('%[1]s_truncate', 'TRUNCATE', 'STATEMENT')) t (name, events, level)
		WHERE (member = watched OR NOT relispartition) AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member AND tgname = name AND tgfoid = routine::regprocedure) LOOP
		EXECUTE format('CREATE TRIGGER %%s AFTER %%s ON %%s FOR EACH %%s EXECUTE FUNCTION %%s', each.name, each.events, each.member::regclass, each.level, routine);
	END LOOP;
	FOR each IN %[3]s SELECT member, tgname FROM family JOIN pg_class c ON c.oid = member JOIN pg_trigger ON tgrelid = member
		WHERE tgfoid = routine::regprocedure AND tgenabled <> 'A' AND pg_has_role(relowner, 'USAGE') LOOP
		EXECUTE format('ALTER TABLE ONLY %%s ENABLE ALWAYS TRIGGER %%I', each.member::regclass, each.tgname);
	END LOOP;`, t.name, safePath, family("watched"))
	return []string{p.block(s, t.table, slices.Concat([]string{checkOwners}, pgFunction{p, s, t}.define(), []string{attach, p.addToRegistry(s, t)})...)}
}

func (p postgres) register(s schema, t triggerSet) string {
	return p.block(s, t.table, p.addToRegistry(s, t))
}

func (p postgres) addToRegistry(s schema, t triggerSet) string {
	return fmt.Sprintf(`EXECUTE 'INSERT INTO ' || registry || %s;
	EXECUTE format('UPDATE %%s SET namespace = %%L WHERE name = %%L', registry,
		(SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = watched), '%s');`,
		p.textLiteral(" "+s.registryRow(t)+" ON CONFLICT DO NOTHING"), t.name)
}

func (p postgres) dropTriggers(s schema, set string, _ []string) []string {
	return []string{p.block(s, "", append(
		onlyIf("to_regclass(registry) IS NOT NULL", "EXECUTE format('DELETE FROM %s WHERE name = %L', registry, '"+set+"');"),
		"EXECUTE 'DROP FUNCTION IF EXISTS ' || home || '."+set+"() CASCADE';")...)}
}
