//go:build databases && linux

package replica_test

import (
	"context"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/replica"
)

func (p *pair) manualsLoaderWorks(t *testing.T) {
	primary, standby, check := p.db, p.toReplica.Open(t), func(err error) { must(t, err) }
	dbtest.Exec(t, primary, "CREATE TABLE users AS SELECT 1::bigint id, 'Ada' AS name")

	fence, err := replica.New(primary, standby, replica.Config{Dialect: replica.Postgres})
	check(err)

	load := func(ctx context.Context, id int64) (name string, err error) {
		err = fence.Read(ctx, func(ctx context.Context, q replica.Querier) error {
			return q.QueryRowContext(ctx, "SELECT name FROM users WHERE id = $1", id).Scan(&name)
		})
		return name, err
	}
	if name, err := load(t.Context(), 1); name != "Ada" || err != nil {
		t.Errorf("The loader gave %q, %v; want \"Ada\".", name, err)
	}
}
