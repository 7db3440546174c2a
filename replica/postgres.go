package replica

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// walPosition is a place in PostgreSQL's log. Those of different systems or timelines do not compare.
type walPosition struct{ system, timeline, offset int64 }

// The sizes of the headers that begin each page of the log, and the first page of each file.
const pageHeader, fileHeader = 24, 40

// askPostgres takes the position at which the log is being inserted. With synchronous_commit off,
// a commit is visible before the position up to which it has been written covers it.
func askPostgres(ctx context.Context, primary *sql.DB) (position, error) {
	const query = `SELECT system_identifier, ('x' || left(pg_walfile_name(lsn), 8))::bit(32)::bigint, (lsn - '0/0')::bigint, wal_block_size, bytes_per_wal_segment
FROM pg_current_wal_insert_lsn() lsn, pg_control_system(), pg_control_init()`
	var p walPosition
	var pageSize, fileSize int64
	if err := primary.QueryRowContext(ctx, query).Scan(&p.system, &p.timeline, &p.offset, &pageSize, &fileSize); err != nil {
		return nil, err
	}
	// If the last record ends a page, the next goes behind a header. A replica stops before that.
	switch {
	case p.offset%fileSize == fileHeader:
		p.offset -= fileHeader
	case p.offset%pageSize == pageHeader:
		p.offset -= pageHeader
	}
	return p, nil
}

// isReached takes the timeline from the control file, which needs no privilege. That may name a
// new timeline late, but never early.
func (p walPosition) isReached(ctx context.Context, replica *sql.Tx, _ *positions) (bool, error) {
	const query = `SELECT pg_is_in_recovery(), system_identifier, greatest(timeline_id, min_recovery_end_timeline), coalesce(pg_last_wal_replay_lsn() - '0/0', 0)::bigint
FROM pg_control_system(), pg_control_checkpoint(), pg_control_recovery()`
	var isStandby bool
	var at walPosition
	switch err := replica.QueryRowContext(ctx, query).Scan(&isStandby, &at.system, &at.timeline, &at.offset); {
	case err != nil:
		return false, err
	case !isStandby:
		return false, errors.New("it is not a standby")
	case at.system != p.system:
		return false, errors.New("it is a standby of another system")
	case at.timeline != p.timeline:
		return false, fmt.Errorf("it is on timeline %d, and the primary on %d", at.timeline, p.timeline)
	}
	return at.offset >= p.offset, nil
}
