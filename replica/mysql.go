package replica

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// askMySQL lets the server pick its own half of the query. Both would give an empty position,
// which any replica has reached, if they kept no record of their commits.
//
// MySQL shows a commit before it moves its GTID from the owned ones to the executed ones,
// so both are read, in that order.
func askMySQL(ctx context.Context, primary *sql.DB) (position, error) {
	const query = `SELECT /*!80000 0, @@global.gtid_mode = 'ON' AND @@global.log_bin, @@global.gtid_owned, @@global.gtid_executed, */
/*M! 1, @@global.log_bin, @@global.gtid_binlog_pos, @@global.gtid_current_pos, */ @@global.server_id`
	var isMariaDB, recordsCommits bool
	var first, second string
	var server uint64
	switch err := primary.QueryRowContext(ctx, query).Scan(&isMariaDB, &recordsCommits, &first, &second, &server); {
	case err != nil:
		return nil, err
	case !recordsCommits:
		return nil, errors.New("it needs a binary log, and on MySQL gtid_mode = ON")
	case first+second == "":
		return nil, errors.New("it has no GTID yet")
	case isMariaDB:
		domains, err := parseDomains(first + "," + second)
		return domainPosition{domains, server}, err
	default:
		return gtidSet(strings.Trim(owner.ReplaceAllString(first, "")+","+second, ",")), nil
	}
}

// owner matches the thread that gtid_owned names after each GTID.
var owner = regexp.MustCompile(`#\d+`)

// gtidSet is MySQL's position. It names each commit, so it holds across failovers.
type gtidSet string

func (set gtidSet) isReached(ctx context.Context, replica *sql.Tx, _ *positions) (reached bool, err error) {
	err = replica.QueryRowContext(ctx, "SELECT GTID_SUBSET(?, @@global.gtid_executed)", string(set)).Scan(&reached)
	return reached, err
}

// domainPosition is MariaDB's position: the last commit in each replication domain.
type domainPosition struct {
	domains map[uint64]gtid
	primary uint64 // Its server ID.
}

type gtid struct{ server, number uint64 }

// parseDomains keeps the highest GTID of each domain.
func parseDomains(list string) (map[uint64]gtid, error) {
	domains := map[uint64]gtid{}
	for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		var domain uint64
		var g gtid
		if _, err := fmt.Sscanf(text, "%d-%d-%d", &domain, &g.server, &g.number); err != nil {
			return nil, fmt.Errorf("reading the GTID %q: %w", text, err)
		}
		if g.number >= domains[domain].number {
			domains[domain] = g
		}
	}
	return domains, nil
}

// isReached does not use MASTER_GTID_WAIT, which compares only the numbers. After a failover, a
// replica may have higher ones from the former primary, and lack the commits of the new one.
func (p domainPosition) isReached(ctx context.Context, replica *sql.Tx, primary *positions) (bool, error) {
	var list string
	if err := replica.QueryRowContext(ctx, "SELECT @@global.gtid_slave_pos").Scan(&list); err != nil {
		return false, err
	}
	applied, err := parseDomains(list)
	if err != nil {
		return false, err
	}
	isAhead := false
	for domain, want := range p.domains {
		got := applied[domain]
		if got != want && (got.server != p.primary || got.number <= want.number) {
			return false, nil
		}
		isAhead = isAhead || got != want
	}
	if !isAhead {
		return true, nil
	}
	// Another primary may have the same server ID. This one has by now reached all that its own replicas had.
	next, err := primary.next(ctx, primary.timeout)
	if err != nil {
		return false, err
	}
	later, _ := next.(domainPosition)
	for domain := range p.domains {
		if applied[domain].number > later.domains[domain].number {
			return false, errors.New("it has commits that the primary lacks")
		}
	}
	return true, nil
}
