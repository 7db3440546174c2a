package l2

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
	"github.com/tiercache/tiercache/limiter"
)

// ledger calls budget.lua, whose header explains the arguments and the reply. It is a fleet.Ledger.
type ledger struct {
	transport *transport.Transport
	contact   *firstContact
	key       string
	timeout   time.Duration
}

func newLedger(b *backend, name string) ledger {
	return ledger{b.transport, b.firstContact, format.BudgetKey(b.cfg.Prefix, name), b.cfg.Timeout}
}

func (l ledger) Connecting() bool { return l.contact.pending() }

func (l ledger) call(ctx context.Context, action string, args func(to *transport.Incarnation) []any) ([]string, error) {
	op := changeOp(budgetScript, []string{l.key})
	op.Command.Args = func(_ []*transport.Op, to *transport.Incarnation) []any {
		return append([]any{action, cmp.Or(to.Info().RunID, "-")}, args(to)...)
	}
	result, err := l.transport.RunOne(ctx, op)
	return result.Replies, err
}

func (l ledger) Report(ctx context.Context, id, override string, r budget.Report, status format.MemberStatus) (budget.Reply, string, error) {
	replies, err := l.call(ctx, "report", func(*transport.Incarnation) []any { return append(reportArgs(id, override, r), status.Encode()) })
	if err != nil {
		return budget.Reply{}, "", err
	}
	return parseLedgerReply(replies)
}

func reportArgs(id, override string, r budget.Report) []any {
	args := []any{id, override, r.Seq, r.Ledger, r.Answered, r.OfferEnds}
	for _, c := range r.Claims {
		args = append(args, int64(c.Part), int64(c.Lent), int64(c.Borrowed), int64(c.Wanted))
	}
	return append(args, r.Joining)
}

func parseLedgerReply(replies []string) (reply budget.Reply, override string, err error) {
	var n [15]int64
	if len(replies) != 1+len(n) {
		return reply, "", transport.ErrBadReply
	}
	for i, text := range replies[1:] {
		if n[i], err = strconv.ParseInt(text, 10, 64); err != nil {
			return reply, "", transport.ErrBadReply
		}
	}
	reply = budget.Reply{
		Ledger: n[0], Time: n[1], Settled: n[2] == 1, WasListed: n[3] == 1, Members: int(n[4]), Seat: int(n[5]), Joining: int(n[14]),
	}
	for r := range reply.Totals {
		sums := n[6+4*r:]
		reply.Totals[r] = budget.Claim{
			Part: budget.Fraction(sums[0]), Lent: budget.Fraction(sums[1]), Borrowed: budget.Fraction(sums[2]), Wanted: budget.Fraction(sums[3]),
		}
	}
	return reply, replies[0], nil
}

func (l ledger) Leave(ctx context.Context, id string) error {
	_, err := l.call(ctx, "leave", func(*transport.Incarnation) []any { return []any{id} })
	return err
}

func (l ledger) override(ctx context.Context, limits limiter.Limits) error {
	_, err := l.call(ctx, "override", func(to *transport.Incarnation) []any {
		callerGone := to.ServerTime(mono.Now().Add(2 * l.timeout))
		return []any{fmt.Sprint(limits.Rate, limits.Burst, limits.MaxInFlight), callerGone}
	})
	return err
}
