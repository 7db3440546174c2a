//go:build databases && linux

package table_test

import (
	"database/sql"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/table"
)

// connectWith returns a pool whose sessions have a setting, such as "timezone=UTC".
func (w *world) connectWith(setting string) *sql.DB {
	separator := w.pick("&", "?parseTime=true&", "")
	pool, err := sql.Open(w.database.Driver, w.database.DSN()+separator+setting)
	must(w.t, err)
	w.t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func TestTwoSchemasKeepTheirRowsApart(t *testing.T) {
	onEach(t, postgreses[:1], func(_ *testing.T, w *world) {
		w.createPosts()
		w.exec("CREATE SCHEMA tenant", "CREATE TABLE tenant.posts (LIKE posts INCLUDING ALL)", "INSERT INTO tenant.posts SELECT * FROM posts")
		w.wantApart(w.startService(w.sql), w.connectWith("search_path=tenant"))
	})
}

// The copy has all that the original stores, down to its relay's lease and the server's own ID.
func TestCopyOfADatabaseIsAnotherAndAFailoverIsTheSame(t *testing.T) {
	t.Parallel()
	primary := dbtest.StartPostgres(t)
	w := newWorld(t, dbtest.Engine{New: func(testing.TB) dbtest.Database { return primary.Database }})
	w.createPosts()
	first := w.startService(w.sql)
	recorded := func() (text string) {
		_ = w.sql.QueryRow("SELECT words FROM tiercache_outbox_members WHERE budget = '#'").Scan(&text)
		return text
	}
	redistest.Eventually(t, "the relay to record the identity", func() bool { return recorded() != "" })
	wantShared(t, first, w.startService(w.connect(primary.Pooled())))

	clone := primary.NewStandby()
	clone.Promote()
	w.wantApart(first, w.connect(clone.Database))

	before := recorded()
	primary.Snapshot()
	primary.FailOver()
	redistest.Eventually(t, "a relay on the new server", func() bool { now := recorded(); return now != "" && now != before })
	wantShared(t, first, w.startService(w.connect(w.database)))
}

func TestSessionsInOtherTimeZonesGetTheirOwnAnswers(t *testing.T) {
	onEach(t, engines[1:], func(t *testing.T, w *world) {
		zones := []*sql.DB{w.connectWith(w.pick("timezone=UTC", "time_zone=%27%2B00:00%27", "")), w.connectWith(w.pick("timezone=Asia/Tokyo", "time_zone=%27%2B09:00%27", ""))}
		dbtest.Exec(t, zones[0], "CREATE TABLE events (id integer, due "+w.pick("timestamptz", "timestamp", "")+")", "INSERT INTO events VALUES (1, '2020-01-01 23:00:00')")
		for wanted, pool := range zones {
			db := w.openOn(pool)
			counts := table.Count[int](db, table.Query{Table: "events", By: []string{"id"}, Where: "date(due) = '2020-01-02'"})
			w.start(db)
			want(t, counts, 1, int64(wanted))
			hold(t, counts, 1)
		}
	})
}
