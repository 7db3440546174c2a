package servers_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// These are the rows of the manual's table of what an operator's commands do.
func TestDeletingByHandLeavesCopiesInL1(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		command     []any
		other       tiered.Source // Where the entry of another key then comes from.
		revokesLoad bool
	}{
		"FLUSHALL":    {[]any{"FLUSHALL"}, tiered.SourceLoader, true},
		"FLUSHDB":     {[]any{"FLUSHDB"}, tiered.SourceLoader, true},
		"entry":       {[]any{"DEL", "tc:rows:1", "tc:rows:3"}, tiered.SourceL2, true},
		"control key": {[]any{"DEL", "tc:{rows}:control"}, tiered.SourceLoader, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, ctx := redistest.Start(t), t.Context()
			p := harness.StartPair(t, server.Client, harness.LongTimeout, harness.Strict, func(s *harness.Settings) {
				s.Cache.L1.TTL, s.Cache.LoadTimeout, s.Store.LeaseTTL = time.Hour, time.Minute, time.Minute
			})
			p.AwaitRows(t, "a load", 1, 2)
			finish := p.BeginSlowLoad(t, 3)
			p.DB.Update(1)
			server.Do(test.command...)
			finish()
			if stored := server.Do("EXISTS", "tc:rows:3") == int64(1); stored == test.revokesLoad {
				t.Errorf("a load from before the command was stored: %t", stored)
			}

			late := p.CheckNewProcess(t, server.Client(), 1)
			if res, err := late.Lookup(ctx, 2); err != nil || res.Source != test.other {
				t.Errorf("another key: Lookup = %+v, %v; want it from %v", res, err, test.other)
			}
			if res, err := p.Reader.Lookup(ctx, 1); err != nil || res.Source != tiered.SourceL1 || res.Stale || res.Value.Version != 0 {
				t.Errorf("a Strict reader: Lookup = %+v, %v; want the old copy, as fresh", res, err)
			}
			must(t, p.Writer.Store.Invalidate(ctx, "rows", "1"))
			p.AwaitRows(t, "Invalidate", 1)
		})
	}
}

// A healthy pair with a small filter touches neither of these keys.
func TestDocumentedACLCoversMarksAndTheFiltersLog(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := harness.StartPair(t, clientsOn(asUser(server, harness.DocumentedACL(t)...)), harness.LongTimeout, func(s *harness.Settings) {
		s.Store.MaxValueBytes, s.Cache.Bloom.Capacity = 1, tenPieces
	})
	p.Write(t, harness.MissingRow)
	p.AwaitRows(t, "a load that is too large to store", 1)
	redistest.Eventually(t, "a mark and a log", func() bool {
		return server.Do("EXISTS", "tc:{rows}:unstored", filterKey+":log") == int64(2)
	})
	denials, err := server.Client().ACLLog(t.Context(), 100).Result()
	must(t, err)
	for _, denial := range denials {
		if !strings.HasPrefix(denial.Object, "client") { // go-redis carries on without these.
			t.Errorf("Redis denied the %s %s", denial.Reason, denial.Object)
		}
	}
}
