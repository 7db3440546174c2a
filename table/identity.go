package table

import (
	"context"
	"fmt"
	"hash/crc32"
	"time"
)

// identifyFor is how long Open waits for the database.
const identifyFor = 15 * time.Second

// identify returns the Version of every cache. Processes share values only if they reach the same
// database, with settings under which a query means the same.
//
// The caches' names leave that out, since they are in the triggers. One migration must serve every
// copy of a database, and an invalidation must reach every process, whatever it takes the identity to be.
func (db *DB) identify() (version int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), identifyFor)
	defer cancel()
	identity, err := db.box.Identity(ctx)
	if err != nil {
		return 0, fmt.Errorf("table: %w", err)
	}
	var settings string
	if err := db.primary.QueryRowContext(ctx, db.dialect.settings()).Scan(&settings); err != nil {
		return 0, fmt.Errorf("table: reading the connections' settings: %w", err)
	}
	return int(crc32.ChecksumIEEE(fmt.Append(nil, identity, " ", settings))>>1 | 1), nil
}
