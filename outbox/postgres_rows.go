package outbox

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (p postgres) positions(s schema) positionSQL {
	return positionSQL{
		column: "seq", source: s.rows, last: "last_seq", delivered: "delivered", pruned: "NULL", waiting: anyWaiting(s.rows),
		server: postgresServer,
		quirk: fmt.Sprintf(`CASE WHEN row_security_active(%s) AND NOT %s THEN %d WHEN current_setting('transaction_isolation') = 'serializable' THEN %d ELSE 0 END`,
			p.relationID(s.rows), policiesAllow("current_user", p.relationID(s.rows), "rwd"), quirkHidesRows, quirkFailsWriters),
		// Without statistics, a planner that knew the limit would read the whole range and sort it.
		firstBatch: fmt.Sprintf("ORDER BY id LIMIT (SELECT %d)", batchRows),
		noWait:     "FOR UPDATE NOWAIT",
		number: "WITH moved AS (UPDATE " + s.state + " SET last_seq = %[2]d WHERE last_seq = %[1]d RETURNING 1) " +
			"UPDATE " + s.rows + " o SET seq = %[2]d WHERE seq = 0 AND %[3]s AND EXISTS (SELECT FROM moved)",
		remove: "DELETE FROM " + s.rows + " o WHERE seq BETWEEN %[1]d AND %[2]d AND %[3]s",
		recent: p.recent,
	}
}

// postgresServer also changes when one backend's crash restarts the others, which resets the
// statistics. Before version 15, reading those means a wait for their collector.
const postgresServer = "(date_part('epoch', pg_postmaster_start_time()) * 1000000::float8)::bigint + CASE WHEN current_setting('server_version_num')::integer < 150000 THEN 0::bigint " +
	"ELSE coalesce((date_part('epoch', pg_stat_get_bgwriter_stat_reset_time()) * 1000000::float8)::bigint, 0::bigint) END"

// policiesAllow returns a condition that holds if a table's policies let a role run some commands,
// given by their letters in pg_policy, on every row.
func policiesAllow(role, table, commands string) string {
	const isTrue = "coalesce(pg_get_expr(polqual, polrelid), 'true') = 'true'::text AND coalesce(pg_get_expr(polwithcheck, polrelid), 'true') = 'true'::text"
	return "(" + allOf(mapped(strings.Split(commands, ""), func(command string) string {
		return fmt.Sprintf(`(SELECT coalesce(bool_or(polpermissive AND %[1]s) AND bool_and(polpermissive OR %[1]s), false) FROM pg_policy
			WHERE polrelid = %s AND (polcmd::text = '*'::text OR polcmd::text = '%s'::text) AND EXISTS (SELECT FROM generate_series(1, 100) i
			WHERE CASE WHEN polroles[i] = 0::oid THEN true ELSE pg_has_role(%s, polroles[i], 'USAGE'::text) END))`, isTrue, table, command, role)
	})...) + ")"
}

// bootstrapTransactions have all been used by initdb. Their IDs are those that a sequence gives,
// in a table that Install has yet to upgrade.
const bootstrapTransactions = 256

// recent returns the IDs of the transactions that have ended since the snapshot in bookmark.
func (postgres) recent(ctx context.Context, t *table, bookmark string) (ranges []idRange, next string, err error) {
	if next, err = queryOne[string](ctx, t.client, "SELECT txid_current_snapshot()::text"); err != nil || bookmark == "" {
		return nil, next, err
	}
	add := func(first, end int64) {
		if first < end {
			from := first % transactionsPerCycle * idsPerTransaction
			ranges = append(ranges, idRange{from, from + (end-first)*idsPerTransaction - 1})
		}
	}
	add(0, bootstrapTransactions)
	first, wereOpen := parseSnapshot(bookmark)
	end, open := parseSnapshot(next)
	for _, id := range wereOpen {
		if !slices.Contains(open, id) {
			add(id, id+1)
		}
	}
	for _, id := range append(open, end) {
		add(first, id)
		first = max(first, id+1)
	}
	return ranges, next, nil
}

// parseSnapshot returns the first transaction from which on none had ended, and the open ones before it.
func parseSnapshot(text string) (end int64, open []int64) {
	numbers := mapped(strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' }), func(field string) int64 {
		n, _ := strconv.ParseInt(field, 10, 64)
		return n
	})
	return numbers[1], numbers[2:]
}
