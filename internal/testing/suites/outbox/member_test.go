package outbox_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
)

var figures = limiter.Config{Rate: 500, MaxInFlight: 12}

// member is a process that has a share of the budget "db".
type member struct {
	*process
	limiter *limiter.Limiter
}

func (w *world) startMember(o options) member {
	w.t.Helper()
	p := w.start(o)
	l, err := p.store.Limiter("db", figures)
	must(w.t, err)
	return member{p, l}
}

// awaitShares waits until the members' shares of the rate are about equal, and add up to about want.
func (w *world) awaitShares(what string, counted bool, want float64, members ...member) {
	w.t.Helper()
	redistest.Eventually(w.t, "shares "+what, func() bool {
		for _, m := range members {
			s, each := m.limiter.Stats().Fleet, want/float64(len(members))
			if s.Counted != counted || s.Starting || s.RateShare < 0.9*each || s.RateShare > 1.1*each {
				return false
			}
		}
		return true
	})
}

func (m member) awaitLog(text string) {
	m.w.t.Helper()
	redistest.Eventually(m.w.t, "the log to say "+text, func() bool { return strings.Contains(m.log.String(), text) })
}

func testMembersCountThemselves(t *testing.T, w *world) {
	t.Helper()
	w.install(usersWatch)
	w.redis.Kill()
	a, b := w.startMember(options{}), w.startMember(options{})
	w.awaitShares("without Redis", true, 0.95, a, b)
	c := w.startMember(options{})
	w.awaitShares("with a newcomer", true, 0.95, a, b, c)
	a.stop()
	if s := a.limiter.Stats().Fleet; !s.Starting || s.RateShare > 0.05 {
		t.Errorf("After Run has ended, the process has %+v, want its starting share.", s)
	}
	must(t, a.store.Close())
	w.awaitShares("after one has left", true, 0.95, b, c)
	w.redis.Restart()
	w.awaitShares("from Redis", false, 0.95, b, c)
}

func TestP15MembersCountThemselvesWhileRedisIsDown(t *testing.T) {
	onEach(t, engines, testMembersCountThemselves)
}

func TestP11MemberThatAloneLacksRedisIsCounted(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	a, b := w.startMember(options{}), w.startMember(options{})
	w.awaitShares("from Redis", false, 0.95, a, b)
	c := w.startMember(options{bypassed: true})
	w.awaitShares("for all three", true, 0.95, a, b, c)
	c.store.SetBypass(false)
	w.awaitShares("from Redis again", false, 0.95, a, b, c)
}

// A process of the last release is just such a member.
func TestP11MemberThatRunsNoOutboxKeepsItsPartOfTheCeiling(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	outsider, a := w.startMember(options{stopped: true}), w.startMember(options{})
	w.awaitShares("from Redis", false, 0.95, outsider, a)
	w.redis.Kill()
	b := w.startMember(options{})
	w.awaitShares("of the other half", true, 0.475, a, b)
	a.stop()
	b.stop()
	w.awaitShares("for a process that has never had Redis", true, 0.475, w.startMember(options{}))
}

// Processes of the last release may be running, and nothing in the database shows them.
func TestP11UpgradedOutboxGivesNoShareUntilAMemberHasHadRedis(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("DROP TABLE IF EXISTS tiercache_outbox_members", "UPDATE tiercache_outbox_state SET relay = 7")
		w.install(usersWatch)
		a := w.startMember(options{bypassed: true})
		a.awaitLog("starting share")
		if s := a.limiter.Stats().Fleet; !s.Starting || s.RateShare > 0.05 {
			t.Errorf("The process has %+v, want its starting share.", s)
		}
		a.store.SetBypass(false)
		w.awaitShares("from Redis", false, 0.95, a)
		a.store.SetBypass(true)
		w.awaitShares("without Redis", true, 0.95, a, w.startMember(options{bypassed: true}))
	})
}

func TestP14MembersDoNotWriteToSQLitesOwnFile(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		tx := w.begin()
		var name string
		must(t, tx.QueryRowContext(t.Context(), "SELECT name FROM users WHERE id = 1").Scan(&name))
		a := w.startMember(options{bypassed: true})
		w.awaitShares("without Redis", true, 0.95, a)
		_, err := tx.ExecContext(t.Context(), "UPDATE users SET name = 'new' WHERE id = 1")
		must(t, errors.Join(err, tx.Commit()))

		a.stop()
		file := w.database.Name + "-tiercache_outbox.members"
		_, before := os.Stat(file)
		must(t, errors.Join(before, w.box.Uninstall(t.Context())))
		if _, err := os.Stat(file); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("After Uninstall, looking for the members' file gave %v.", err)
		}
	})
}
