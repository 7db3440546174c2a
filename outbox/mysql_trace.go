package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// MySQL's TRUNCATE and EXCHANGE PARTITION fire no trigger, and change nothing in the catalog.
// They give the table or the partition another ID in InnoDB, which takes PROCESS to see. Any
// other account sees the server's count of such statements rise as the first row changes.

const (
	// traceEvery is how long a trace is believed while the server's counts stay the same.
	traceEvery = 10 * time.Second
	// maxPending is how long a table may be locked before that is a problem.
	maxPending = 30 * time.Second
	// maxTracedPartitions is the most partitions whose first rows are looked at one by one.
	maxTracedPartitions = 200
)

// trace is what shows that a table's rows have been replaced all at once. Reading it takes a
// shared lock on the table, so the inspector keeps the last one.
type trace struct {
	marks   []mark
	counts  statementCounts
	until   mono.Time
	replica bool // The server applies another's writes without firing triggers.

	pending      bool // The table cannot be read, so the marks are from an earlier look, or missing.
	pendingSince mono.Time
	problem      error
}

// tracer is a dialect whose catalog does not show everything.
type tracer interface {
	trace(ctx context.Context, c client, t triggerSet, l layout, former trace) (trace, error)
}

type statementCounts struct{ truncates, alters, appliers string }

func (mysql) countStatements(ctx context.Context, c client) (counts statementCounts, err error) {
	fields := map[string]*string{"Com_truncate": &counts.truncates, "Com_alter_table": &counts.alters, "Slaves_running": &counts.appliers}
	_, err = queryAll(ctx, c, func(rows *sql.Rows) (name string, err error) {
		var value string
		if err = rows.Scan(&name, &value); fields[name] != nil {
			*fields[name] = value
		}
		return name, err
	}, "SHOW GLOBAL STATUS WHERE variable_name IN ('Com_truncate', 'Com_alter_table', 'Slaves_running')")
	return counts, err
}

func (m mysql) trace(ctx context.Context, c client, t triggerSet, l layout, former trace) (trace, error) {
	before, err := m.countStatements(ctx, c)
	if err != nil || len(l.columns) == 0 {
		return trace{}, unlessDenied(err)
	}
	if before == former.counts && mono.Now() < former.until {
		return former, nil
	}
	// A statement is counted when it begins. This waits behind it, and so sees what it has done.
	brief, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	firstRows, err := m.firstRows(brief, c, t, l)
	if unlessDenied(err) != nil {
		return m.traceBlindly(ctx, c, t, former, err)
	}
	next := trace{marks: m.tableIDs(ctx, c, t), counts: before, until: mono.Now().Add(traceEvery), replica: m.isReplica(ctx, c, before)}
	if len(next.marks) > 0 || err != nil {
		return next, nil
	}
	after, err := m.countStatements(ctx, c)
	count := mark{name: "statements", value: before.truncates + " " + after.truncates, onlyWith: never}
	if len(l.partitions) > 0 {
		count.value += " " + before.alters + " " + after.alters
	}
	for _, f := range firstRows {
		next.marks = append(next.marks, mark{name: "first row " + f.name, value: f.value, onlyWith: count.name})
	}
	next.marks = append(next.marks, count)
	if !slices.ContainsFunc(firstRows, func(f fact) bool { return f.value != "" }) {
		// An empty table has no row to lose. It may have had some since the last look.
		next.marks, next.until = append(next.marks, mark{name: "empty", value: after.truncates}), mono.Now()
	}
	return next, err
}

// traceBlindly is for a table whose rows cannot be read at present.
func (m mysql) traceBlindly(ctx context.Context, c client, t triggerSet, former trace, cause error) (trace, error) {
	if ids := m.tableIDs(ctx, c, t); len(ids) > 0 {
		return trace{marks: ids}, nil
	}
	if !former.pending {
		former.pending, former.pendingSince = true, mono.Now()
	}
	former.problem = nil
	if mono.Now().Sub(former.pendingSince) > maxPending {
		former.problem = fmt.Errorf("a TRUNCATE of table %q would go unnoticed, since Run lacks PROCESS and cannot read its first row: %w", t.table, cause)
	}
	return former, nil
}

func unlessDenied(err error) error {
	if err != nil && strings.Contains(err.Error(), "denied") {
		return nil
	}
	return err
}

var largeType = regexp.MustCompile(`^(medium(text|blob)|long|json|geom|vector)`)

// firstRows returns a checksum of each partition's first row, or of the table's.
func (m mysql) firstRows(ctx context.Context, c client, t triggerSet, l layout) ([]fact, error) {
	key := mapped(l.columns, func(c column) string { return c.name })
	if small := slices.DeleteFunc(slices.Clone(l.columns), func(c column) bool { return largeType.MatchString(c.typ) }); len(small) > 0 {
		key = mapped(small, func(c column) string { return c.name })
	}
	key = distinct(key)
	query := func(partition, from string) string {
		return fmt.Sprintf("SELECT '', '%s', (SELECT CRC32(CONCAT_WS(' ', %s)) FROM %s USE INDEX () LIMIT 1), ''", shortHash(fmt.Sprint(partition, key)),
			strings.Join(mapped(key, func(name string) string { return "CRC32(" + m.quoteColumn(name) + ")" }), ", "), m.quoteTable(t.table)+from)
	}
	queries := []string{query("", "")}
	if len(l.partitions) > 0 && len(l.partitions) <= maxTracedPartitions {
		queries = mapped(l.partitions, func(name string) string { return query(name, " PARTITION ("+m.quoteColumn(name)+")") })
	}
	return queryAll(ctx, c, scanFact, strings.Join(queries, " UNION ALL "))
}

// tableIDs returns nothing if the account lacks PROCESS. A replica has other IDs, and so other marks.
func (mysql) tableIDs(ctx context.Context, c client, t triggerSet) []mark {
	database, _ := queryOne[string](ctx, c, "SELECT DATABASE()")
	facts, _ := queryAll(ctx, c, scanFact, "SELECT @@server_id, name, table_id, '' FROM information_schema./*!80000 innodb_tables */ /*M! innodb_sys_tables */ t "+
		"WHERE name REGEXP '(?i)^"+fileNamePattern(database)+"/"+fileNamePattern(t.table)+"(#|$)'")
	return mapped(facts, func(f fact) mark { return mark{name: "ID " + f.kind + " " + f.name, value: f.value} })
}

var escapedInFileName = regexp.MustCompile(`\W`)

// fileNamePattern matches a name as InnoDB spells it, with an at sign and two or four letters for an odd character.
func fileNamePattern(name string) string { return escapedInFileName.ReplaceAllString(name, "@..(..)?") }

// isReplica can tell on MySQL only if the account has PROCESS.
func (mysql) isReplica(ctx context.Context, c client, counts statementCounts) bool {
	query := "SELECT count(*) > 0 FROM information_schema.processlist WHERE user = 'system user' AND state LIKE '%relay log%'"
	if counts.appliers == "0" {
		return false
	} else if counts.appliers != "" { // It is MariaDB.
		query = "SELECT @@slave_run_triggers_for_rbr = 'NO'"
	}
	is, _ := queryOne[bool](ctx, c, query)
	return is
}
