package table

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// opened has the DBs of this process that have not been closed. Two with one store and one name
// would answer from each other's entries, which is right only if they reach the same database.
var opened struct {
	sync.Mutex
	list []*DB
}

func (db *DB) noteOpen(isOpen bool) {
	opened.Lock()
	defer opened.Unlock()
	opened.list = slices.DeleteFunc(slices.Clone(opened.list), func(other *DB) bool { return other == db })
	if isOpen {
		opened.list = append(opened.list, db)
	}
}

// checkTwins catches a service with several databases, such as shards, that has named none of them.
func (db *DB) checkTwins(ctx context.Context, m *mistakes) error {
	opened.Lock()
	others := opened.list
	opened.Unlock()
	for _, other := range others {
		if other.store != db.store || other.cfg.Name != db.cfg.Name || other.primary == db.primary {
			continue
		}
		var own, theirs string
		if err := db.primary.QueryRowContext(ctx, db.dialect.whereabouts()).Scan(&own); err != nil {
			return err
		}
		if err := other.primary.QueryRowContext(ctx, other.dialect.whereabouts()).Scan(&theirs); err != nil {
			return fmt.Errorf("another open DB has the name %q: %w", db.cfg.Name, err)
		}
		m.addIf(own != theirs, "another database has the Config.Name %q on this store, and they would share their entries; give each its own", db.cfg.Name)
	}
	return nil
}
