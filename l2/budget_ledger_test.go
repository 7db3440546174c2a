package l2

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/limit/fleet"
	"github.com/tiercache/tiercache/internal/testing/budgettest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

var ledgerScript = redis.NewScript(budgetSource)

func callLedger(tb testing.TB, client *redis.Client, args ...any) []string {
	tb.Helper()
	replies, err := ledgerScript.Run(tb.Context(), client, []string{"ledger"}, args...).StringSlice()
	if err != nil {
		tb.Fatal(err)
	}
	return replies
}

func sendReport(tb testing.TB, client *redis.Client, server, id string, r budget.Report) (budget.Reply, bool) {
	tb.Helper()
	reply, _, err := parseLedgerReply(callLedger(tb, client, append([]any{"report", server}, reportArgs(id, fleet.NoOverride, r)...)...))
	return reply, err == nil
}

// The simulation of the rule runs against a model, so the script must match that. This
// uses miniredis, because the clock of a real Redis cannot be set.
func TestLedgerScriptMatchesItsModel(t *testing.T) {
	t.Parallel()
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()

	rng, now, identity := rand.New(rand.NewPCG(1, 1)), time.Unix(1_800_000_000, 0), "a"
	var model budgettest.Ledger
	var last [12]budget.Report
	part := func() budget.Fraction { return budget.Fraction(rng.Int64N(int64(budget.Whole))) }
	settled, dropped := 0, 0
	for step := range 700 {
		now = now.Add(time.Duration(1+rng.IntN(400)) * time.Millisecond)
		member := min(rng.IntN(len(last)), rng.IntN(len(last))) // The last few are often dropped.
		id, r := strconv.Itoa(member), &last[member]
		switch n := rng.IntN(400); {
		case n == 0:
			identity += "a"
		case n == 1:
			now = now.Add(-time.Second)
		case n == 2 || n == 4:
			now = now.Add(time.Second)
		case n == 3:
			r.Seq += 2
			r.Answered = r.Seq - 1
		case n < 20:
			server.SetTime(now)
			callLedger(t, client, "leave", identity, id)
			model.Leave(now.UnixMicro(), id)
		}
		r.Seq += uint64(min(rng.IntN(10), 1))
		r.OfferEnds, r.Joining = now.UnixMicro()+rng.Int64N(1e6)-1e5, rng.IntN(2) == 0 || step/100%2 == 1
		for i := range r.Claims {
			r.Claims[i] = budget.Claim{Part: part(), Lent: part(), Borrowed: part(), Wanted: part()}
		}

		server.SetTime(now)
		got, gotOK := sendReport(t, client, identity, id, *r)
		want, wantOK := model.Take(now.UnixMicro(), identity, id, *r)
		if got != want || gotOK != wantOK {
			t.Fatalf("step %d: the script replied\n%+v, %v, and the model\n%+v, %v", step, got, gotOK, want, wantOK)
		}
		if gotOK && got.Settled {
			settled++
			if !got.WasListed && r.Ledger == got.Ledger {
				dropped++
			}
		}
		if gotOK {
			r.Ledger, r.Answered = got.Ledger, r.Seq
		}
	}
	if settled < 100 || dropped < 10 {
		t.Errorf("%d replies were settled, and %d members had been dropped; the test needs more of both", settled, dropped)
	}
}

func TestSilentLedgerSettlesAgainUnlessItHasOneMember(t *testing.T) {
	t.Parallel()
	for _, ids := range [][]string{{"a"}, {"a", "b"}} {
		server, now := miniredis.RunT(t), time.Unix(1_800_000_000, 0)
		client := redis.NewClient(&redis.Options{Addr: server.Addr()})
		defer client.Close()
		server.SetTime(now)
		for _, id := range ids {
			sendReport(t, client, "server", id, budget.Report{Seq: 1})
		}
		server.SetTime(now.Add(time.Minute))
		for _, id := range ids {
			if got, _ := sendReport(t, client, "server", id, budget.Report{Seq: 2}); !got.WasListed || got.Settled != (len(ids) == 1) {
				t.Errorf("With the members %q, the reply to %s is %+v.", ids, id, got)
			}
		}
	}
}

func TestDamagedLedgerStartsAgain(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client()
	for name, damage := range map[string][]any{
		"deleted":           {"del", "ledger"},
		"of another type":   {"set", "ledger", "text"},
		"without totals":    {"hdel", "ledger", "ledger"},
		"with other totals": {"hset", "ledger", "ledger", "a 1 1 1 1 2 0 0 0 0 0 0 0 0 0 0 0 0 00000000"},
		"without a member":  {"hdel", "ledger", "1", "id:second"},
		"with a bad member": {"hset", "ledger", "1", "text"},
		"with a wrong seat": {"hset", "ledger", "id:first", "1"},
		"with more fields":  {"hset", "ledger", "more", "1"},
	} {
		server.Do("del", "ledger")
		sendReport(t, client, "a", "first", budget.Report{Seq: 1})
		before, _ := sendReport(t, client, "a", "second", budget.Report{Seq: 1})
		server.Do(damage...)
		after, _ := sendReport(t, client, "a", "first", budget.Report{Seq: 2})
		if after.Ledger == before.Ledger || after.Members != 1 || after.Settled {
			t.Errorf("The reply from a ledger that is %s is %+v, want a new ledger.", name, after)
		}
	}
}

func TestOverrideThatRunsAfterItsCallerHasLeftChangesNothing(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client()
	err := ledgerScript.Run(t.Context(), client, []string{"ledger"}, "override", "a", "5 0 0", time.Now().Add(-time.Minute).UnixMicro()).Err()
	if written := client.Exists(t.Context(), "ledger").Val(); !redis.IsTryAgainError(err) || written != 0 {
		t.Errorf("The script returned %v, and left %d keys.", err, written)
	}
}

// BenchmarkBudgetReport shows that a report costs Redis the same in a fleet of any size.
func BenchmarkBudgetReport(b *testing.B) {
	for _, members := range []int{2, 50, 1000} {
		b.Run(fmt.Sprint(members, "members"), func(b *testing.B) {
			server := redistest.Start(b)
			client, seq := server.Client(), uint64(0)
			report := func() budget.Reply {
				seq++
				reply, _ := sendReport(b, client, "a", fmt.Sprint(seq%uint64(members)), budget.Report{Seq: seq})
				return reply
			}
			for range members {
				report()
			}
			for b.Loop() {
				if got := report().Members; got != members {
					b.Fatalf("The ledger has %d members.", got)
				}
			}
		})
	}
}
