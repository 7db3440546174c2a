//go:build databases && linux

package replica_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/replica"
	"github.com/tiercache/tiercache/tiered"
)

// The tests of one kind of database share their servers, and take turns.

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	p := postgresPair(t, dbtest.StartPostgres(t))
	p.runCommonTests(t)
	t.Run("ReadWithADeadlineLeavesThePrimaryTime", p.readWithADeadlineLeavesThePrimaryTime)
	t.Run("ManualsLoaderWorks", p.manualsLoaderWorks)
	t.Run("CommitThatIsNotYetWrittenIsNotMissed", p.commitThatIsNotYetWrittenIsNotMissed)
	t.Run("IdleReplicaIsUsedAtTheStartOfAFile", p.idleReplicaIsUsedAtTheStartOfAFile)
	t.Run("ServerThatIsNoStandbyOfThePrimaryIsNotRead", p.serverThatIsNoStandbyIsNotRead)
	second := p.primary.NewStandby()
	t.Run("ServerThatWasCheckedIsTheOneThatIsRead", func(t *testing.T) { p.checkedServerIsRead(t, second) })
	t.Run("StandbyOfAFormerPrimaryIsNotRead", func(t *testing.T) { p.standbyOfAFormerPrimaryIsNotRead(t, second) })
	t.Run("DeadReplicaFailsNoRead", p.deadReplicaFailsNoRead)
}

func TestPostgreSQL18ThroughPgBouncer(t *testing.T) {
	t.Parallel()
	p := postgresPair(t, dbtest.StartPostgres18(t))
	p.toPrimary, p.toReplica = p.primary.Pooled(), p.replica.Pooled()
	p.runCommonTests(t)
	t.Run("DeadReplicaFailsNoRead", p.deadReplicaFailsNoRead)
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	p := mySQLPair(t, dbtest.StartMySQLPair)
	p.runCommonTests(t)
	t.Run("DeadReplicaFailsNoRead", p.deadReplicaFailsNoRead)
	t.Run("PrimaryWithoutGTIDsIsAProblem", func(t *testing.T) {
		p.primary.Admin("SET GLOBAL gtid_mode = ON_PERMISSIVE", "SET GLOBAL gtid_mode = OFF_PERMISSIVE")
		p.fence(t, replica.Config{}).awaitProblem(p.mustWrite(t), "gtid_mode")
	})
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	p := mySQLPair(t, dbtest.StartMariaDBPair)
	p.runCommonTests(t)
	t.Run("ReadWithADeadlineLeavesThePrimaryTime", p.readWithADeadlineLeavesThePrimaryTime)
	t.Run("ReplicaOfAFormerPrimaryIsNotRead", func(t *testing.T) {
		version := p.inStep(t)
		var position string
		must(t, p.db.QueryRowContext(t.Context(), "SELECT @@gtid_binlog_pos").Scan(&position))
		p.replica.Admin("STOP SLAVE")
		for i, server := range []string{"9", "1"} { // The second is this primary's ID, and every server's default.
			p.replica.Admin("SET GLOBAL gtid_slave_pos = '0-" + server + "-1000000'")
			p.mustWrite(t)
			p.fence(t, replica.Config{Timeout: time.Minute}).want(version + i + 1)
		}
		p.replica.Admin("SET GLOBAL gtid_slave_pos = '"+position+"'", "START SLAVE")
	})
	t.Run("DeadReplicaFailsNoRead", p.deadReplicaFailsNoRead)
	t.Run("PrimaryWithoutABinaryLogIsAProblem", func(t *testing.T) {
		db := dbtest.NewMariaDB(t).Open(t)
		dbtest.Exec(t, db, "CREATE TABLE items AS SELECT 1 id, 7 version")
		p.fenceOf(t, db, p.db, replica.Config{}).awaitProblem(7, "binary log")
	})
}

func (p *pair) runCommonTests(t *testing.T) {
	t.Helper()
	t.Run("ReplicaIsUsedOnlyWhileItHasCaughtUp", p.replicaIsUsedOnlyWhileCaughtUp)
	t.Run("ReadThatWaitsSeesWhatItWaitedFor", p.readThatWaitsSeesWhatItWaitedFor)
	t.Run("NoReadIsOlderThanThePrimaryWas", p.noReadIsOlderThanThePrimaryWas)
	t.Run("OnlyAFailureIsRepeatedOnThePrimary", p.onlyAFailureIsRepeated)
	t.Run("ReplicaThatHangsFailsNoRead", p.replicaThatHangsFailsNoRead)
	t.Run("CacheOnADelayedReplicaKeepsNoOldRow", p.cacheOnADelayedReplicaKeepsNoOldRow)
}

func (p *pair) replicaIsUsedOnlyWhileCaughtUp(t *testing.T) {
	f := p.fence(t, replica.Config{Timeout: time.Minute})
	f.awaitReplica(p.mustWrite(t))
	p.replica.Pause()
	defer p.replica.Resume()
	var version int
	for range 5 {
		version = p.mustWrite(t)
		f.want(version)
		time.Sleep(50 * time.Millisecond)
	}
	if stats := f.Stats(); !stats.Behind || stats.Problem != "" {
		t.Errorf("With the replica paused, the fence has %+v; want it behind, and no problem.", stats)
	}
	p.replica.Resume()
	f.awaitReplica(version)
}

func (p *pair) readThatWaitsSeesWhatItWaitedFor(t *testing.T) {
	p.inStep(t)
	p.replica.Pause()
	defer p.replica.Resume()
	standby := p.toReplica.Open(t)
	f, version := p.fenceOf(t, p.toPrimary.Open(t), standby, patient), p.mustWrite(t)
	p.flush()
	var got int
	done := make(chan error)
	go func() {
		var err error
		got, err = f.load(t.Context(), 1)
		done <- err
	}()
	redistest.Eventually(t, "the read to reach the replica", func() bool { return standby.Stats().InUse > 0 })
	time.Sleep(100 * time.Millisecond) // It has probably looked at the position.
	p.replica.Resume()
	if err := <-done; err != nil || got != version || f.Stats().OnReplica != 1 {
		t.Errorf("The read got version %d, %v with %+v; want %d from the replica.", got, err, f.Stats(), version)
	}
}

// A reader takes its least version from the primary, which may show a commit before its writer has heard.
func (p *pair) noReadIsOlderThanThePrimaryWas(t *testing.T) {
	f := p.fence(t, replica.Config{Wait: 200 * time.Millisecond, Timeout: time.Minute})
	var stop atomic.Bool
	var working sync.WaitGroup
	for id := 1; id <= 4; id++ {
		working.Go(func() {
			for !stop.Load() {
				if _, err := p.write(t.Context(), id); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(2 * time.Millisecond)
			}
		})
		working.Go(func() {
			for !stop.Load() {
				least, err := versionOf(t.Context(), p.db, id)
				got, loadErr := f.load(t.Context(), id)
				if err := errors.Join(err, loadErr); err != nil || got < least {
					t.Errorf("A read got version %d, %v, after the primary had shown %d.", got, err, least)
					return
				}
			}
		})
	}
	defer func() { t.Logf("%+v", f.Stats()) }()
	defer working.Wait()
	defer stop.Store(true)
	time.Sleep(time.Second)
	redistest.Eventually(t, "reads on the replica", func() bool { return f.Stats().OnReplica >= 20 })
	if stats := f.Stats(); stats.Problem != "" || stats.Repeated > 0 {
		t.Errorf("The fence has %+v, want no problem and no repeated read.", stats)
	}
}

func (p *pair) onlyAFailureIsRepeated(t *testing.T) {
	p.inStep(t)
	f, errBroken := p.fence(t, patient), errors.New("broken")
	for cause, wantCalls := range map[error]int{sql.ErrNoRows: 1, tiered.ErrNotFound: 1, errBroken: 2} {
		calls := 0
		err := f.Read(t.Context(), func(context.Context, replica.Querier) error {
			calls++
			return fmt.Errorf("item 9: %w", cause)
		})
		if !errors.Is(err, cause) || calls != wantCalls {
			t.Errorf("Read = %v after %d calls, want %v after %d.", err, calls, cause, wantCalls)
		}
	}
	if got, want := f.Stats(), (replica.Stats{OnReplica: 2, OnPrimary: 1, Repeated: 1}); got != want {
		t.Errorf("The fence has %+v, want %+v.", got, want)
	}

	// A query may take many times Timeout, even if it fills the pool.
	for _, connections := range []int{0, 1} {
		standby := p.toReplica.Open(t)
		standby.SetMaxOpenConns(connections)
		f = p.fenceOf(t, p.db, standby, replica.Config{Timeout: 200 * time.Millisecond})
		redistest.Eventually(t, "a slow read to stay on the replica", func() bool {
			p.flush()
			must(t, f.Read(t.Context(), func(ctx context.Context, q replica.Querier) error {
				if _, isPrimary := q.(*sql.DB); !isPrimary {
					time.Sleep(600 * time.Millisecond)
				}
				_, err := versionOf(ctx, q, 1)
				return err
			}))
			return f.Stats().OnReplica > 0
		})
	}
}

func (p *pair) readWithADeadlineLeavesThePrimaryTime(t *testing.T) {
	version := p.inStep(t)
	link, through := redistest.NewLink(t, p.toReplica.Addr), p.toReplica
	through.Addr = link.Addr()
	defer link.Cut()
	f := p.fenceOf(t, p.db, through.Open(t), replica.Config{})
	for left := 10 * time.Microsecond; left < 10*time.Millisecond; left *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), left)
		_, _ = f.load(ctx, 1)
		cancel()
	}
	if stats := f.Stats(); stats.Behind || stats.Problem != "" {
		t.Errorf("After reads that had hardly any time, the fence has %+v.", stats)
	}

	redistest.Eventually(t, "a read to hang on the replica", func() (hung bool) {
		p.flush()
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
		defer cancel()
		var got int
		err := f.Read(ctx, func(ctx context.Context, q replica.Querier) error {
			statement, err := q.PrepareContext(ctx, "SELECT version FROM items WHERE id = 1")
			if err != nil {
				return err
			}
			defer statement.Close()
			if _, isPrimary := q.(*sql.DB); !isPrimary {
				link.DropReplies()
				hung = true
			}
			return statement.QueryRowContext(ctx).Scan(&got)
		})
		if got != version || err != nil {
			t.Fatalf("The read got version %d, %v; want %d.", got, err, version)
		}
		return hung
	})
}

func (p *pair) replicaThatHangsFailsNoRead(t *testing.T) {
	version := p.inStep(t)
	link, through := redistest.NewLink(t, p.toReplica.Addr), p.toReplica
	through.Addr = link.Addr()
	standby := through.Open(t)
	defer link.Cut() // A driver may be waiting for the answer to a commit.
	f := p.fenceOf(t, p.toPrimary.Open(t), standby, replica.Config{Timeout: 300 * time.Millisecond})
	for _, when := range []string{"before the check", "before the query", "before the commit"} {
		f.awaitReplica(version)
		hung := false
		hang := func(now string, q replica.Querier) {
			if _, isPrimary := q.(*sql.DB); now == when && !isPrimary {
				link.Blackhole()
				hung = true
			}
		}
		redistest.Eventually(t, "the replica to hang "+when, func() bool {
			p.flush()
			hang("before the check", nil)
			var got int
			err := f.Read(t.Context(), func(ctx context.Context, q replica.Querier) (err error) {
				hang("before the query", q)
				got, err = versionOf(ctx, q, 1)
				hang("before the commit", q)
				return err
			})
			if got != version || err != nil {
				t.Fatalf("With a replica that hangs %s, a read got version %d, %v; want %d.", when, got, err, version)
			}
			return hung
		})
		if f.Stats().Problem == "" {
			t.Errorf("With a replica that hangs %s, the fence has no problem.", when)
		}
		link.Cut()
		link.Heal()
	}
	f.awaitReplica(version)
}

func (p *pair) cacheOnADelayedReplicaKeepsNoOldRow(t *testing.T) {
	p.inStep(t)
	p.replica.SetDelay(2)
	endDelay := sync.OnceFunc(func() { p.replica.SetDelay(0) })
	defer endDelay()
	f := p.fence(t, replica.Config{})
	items, err := tiered.New(tiered.Config[int, int]{Name: "items", TTL: time.Hour, NotFoundTTL: time.Hour, LoadTimeout: time.Minute, Load: f.load})
	must(t, err)
	defer items.Close()
	for id := 10; id < 30; id++ {
		if _, err := items.Get(t.Context(), id); !errors.Is(err, tiered.ErrNotFound) {
			t.Fatalf("Before its insert, item %d has the error %v, want ErrNotFound.", id, err)
		}
		dbtest.Exec(t, p.db, fmt.Sprintf("INSERT INTO items VALUES (%d, 7)", id))
		version := p.mustWrite(t)
		must(t, items.Invalidate(t.Context(), 1, id))
		if got, err := items.GetMany(t.Context(), []int{1, id}); got[1] != version || got[id] != 7 {
			t.Fatalf("After an insert of item %d and version %d of item 1, the cache has %v, %v.", id, version, got, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
	endDelay()
	f.awaitReplica(p.mustWrite(t))
}

func (p *pair) deadReplicaFailsNoRead(t *testing.T) {
	version := p.inStep(t)
	f := p.fence(t, patient)
	f.awaitReplica(version)
	var got int
	kill := sync.OnceFunc(p.replica.Kill)
	must(t, f.Read(t.Context(), func(ctx context.Context, q replica.Querier) (err error) {
		kill()
		got, err = versionOf(ctx, q, 1)
		return err
	}))
	if got != version || f.Stats().Repeated != 1 {
		t.Errorf("A read during which the replica died got version %d with %+v, want %d from a second call.", got, f.Stats(), version)
	}
	p.fence(t, replica.Config{}).awaitProblem(p.mustWrite(t), "asking the replica")
}

func (p *pair) idleReplicaIsUsedAtTheStartOfAFile(t *testing.T) {
	version := p.inStep(t)
	for range 3 { // The primary may log something of its own meanwhile.
		p.primary.Admin("SELECT pg_switch_wal()")
		if p.fence(t, replica.Config{Wait: 3 * time.Second, Timeout: time.Minute}).want(version) {
			return
		}
	}
	t.Error("No read used the replica.")
}

func (p *pair) commitThatIsNotYetWrittenIsNotMissed(t *testing.T) {
	p.primary.Admin("ALTER SYSTEM SET wal_writer_delay = '10s'", "SELECT pg_reload_conf()")
	defer p.primary.Admin("ALTER SYSTEM SET wal_writer_delay = '5ms'", "SELECT pg_reload_conf()")
	p.inStep(t)
	for range 5 {
		p.fence(t, replica.Config{Timeout: time.Minute}).want(p.mustWrite(t))
	}
}

func (p *pair) serverThatIsNoStandbyIsNotRead(t *testing.T) {
	version := p.inStep(t)
	p.fenceOf(t, p.db, p.db, replica.Config{}).awaitProblem(version, "not a standby")
	other := dbtest.NewPostgres(t).Open(t)
	dbtest.Exec(t, other, "CREATE TABLE items AS SELECT 1 id, -1 AS version")
	p.fenceOf(t, other, p.toReplica.Open(t), replica.Config{}).awaitProblem(-1, "another system")
}

// balancer gives each new connection to the next server.
type balancer struct {
	driver  driver.Driver
	servers []string
	next    atomic.Int64
}

func (b *balancer) Driver() driver.Driver { return b.driver }

func (b *balancer) Connect(context.Context) (driver.Conn, error) {
	return b.driver.Open(b.servers[b.next.Add(1)%int64(len(b.servers))])
}

func (p *pair) checkedServerIsRead(t *testing.T, second *dbtest.Replica) {
	second.Pause()
	defer second.Resume()
	version := p.inStep(t)
	both := sql.OpenDB(&balancer{driver: p.db.Driver(), servers: []string{p.toReplica.DSN(), second.DSN()}})
	defer both.Close()
	both.SetMaxIdleConns(0)
	f := p.fenceOf(t, p.db, both, replica.Config{Timeout: time.Minute})
	for range 4 {
		f.awaitReplica(version)
	}
}

// The former primary goes on, so its standby is far beyond the new one's position.
func (p *pair) standbyOfAFormerPrimaryIsNotRead(t *testing.T, second *dbtest.Replica) {
	second.Promote()
	promoted := second.Open(t)
	dbtest.Exec(t, promoted, "UPDATE items SET version = -1")
	for range 3 {
		p.mustWrite(t)
		p.primary.Admin("SELECT pg_switch_wal()")
	}
	p.inStep(t)
	p.fenceOf(t, promoted, p.toReplica.Open(t), replica.Config{}).awaitProblem(-1, "timeline")
}
