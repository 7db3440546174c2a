package outbox

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Nothing that a database stores can tell it from its copy. So an identity starts as the hash of a
// place: one run of one server, and the database there. A process whose own connections come to reach
// another place takes that for a restart or a failover. As the relay, it records that the identity
// has moved, for the processes that start later.

// identityBudget is that of the record's row among the members. No budget can have that name.
const identityBudget = "#"

// Identity returns a positive number that tells this database from any other, and from a copy of itself. On
// PostgreSQL each search path counts as a database. As the tiered.Config.Version of caches, it keeps
// those of one name on one Redis from serving each other's values.
//
// It needs no Install, and does not depend on the address. It outlasts a restart or a failover
// if the next relay is a process that has called it before. Otherwise later callers get a new one.
// So a copy to which a running process is moved counts as the original, even if that is still in use.
//
// If the outbox's tables come from another place, it ends the relay's lease that they hold.
func (o *Outbox) Identity(ctx context.Context) (int, error) {
	place, err := o.place(ctx)
	if err != nil {
		return 0, fmt.Errorf("outbox: asking the database which it is: %w", err)
	}
	identity := int64(place>>33 | 1)
	if at, recorded := o.readIdentity(ctx); at == place {
		identity = recorded
	} else if at != 0 {
		o.endCopiedLease(ctx)
	}
	o.identity.CompareAndSwap(0, identity)
	return int(o.identity.Load()), nil
}

func (o *Outbox) place(ctx context.Context) (uint64, error) {
	var query, host string
	switch d := o.schema.dialect.(type) {
	case postgres:
		query = "SELECT pg_catalog.concat_ws(' ', " + postgresServer + ", current_setting('port'), current_database(), current_schemas(false))"
	case mysql:
		query = "SELECT CONCAT_WS(' ', " + d.positions(o.schema).server + ", @@hostname, @@port, DATABASE())"
	default:
		query = "SELECT file FROM pragma_database_list WHERE name = 'main'"
		host, _ = os.Hostname()
	}
	text, err := queryOne[string](ctx, clientOn(o.schema, o.db), query)
	inMemory := fmt.Sprint(rand.Uint64())
	return format.Hash(host + " " + cmp.Or(text, inMemory)), err
}

// readIdentity returns zeros if there is no record to be had, which costs at most the entries in Redis.
func (o *Outbox) readIdentity(ctx context.Context) (place uint64, identity int64) {
	t := &memberTable{box: o}
	_ = t.use(ctx, func() error {
		text, err := queryOne[string](ctx, t.client, "SELECT words FROM "+t.table+" WHERE "+t.rowOf(identityBudget, budget.OutsideID))
		if _, err := fmt.Sscan(text, &place, &identity); err != nil {
			place, identity = 0, 0
		}
		return err
	})
	return place, identity
}

// endCopiedLease keeps the processes of a fresh copy from listening to the original's relay. A
// relay that is this database's own only has to renew its lease, or hand it over.
func (o *Outbox) endCopiedLease(ctx context.Context) {
	if t, err := o.openTable(ctx, false); err == nil {
		_, _ = t.exec(ctx, "UPDATE "+t.liveState+" SET lease_ends = 0 WHERE id = 1 AND lease_ends <> 0")
	}
}

// recordTries bounds the attempts of a relay that may not write the record.
const recordTries = 5

// recordIdentity writes the record once in each term, since a change of server ends that.
func (r *relay) recordIdentity(ctx context.Context, _ *state) (more bool, err error) {
	identity := r.identity.Load()
	if identity == 0 || r.identityRecorded || r.failedRecords == recordTries {
		return false, nil
	}
	place, err := r.place(ctx)
	if err == nil {
		t := &memberTable{box: r.Outbox}
		_, err = t.Write(ctx, identityBudget, budget.OutsideID, 0, fmt.Sprint(place, identity))
	}
	if err == nil {
		r.identityRecorded = true
		return false, nil
	}
	r.failedRecords++
	if r.failedRecords == recordTries && ctx.Err() == nil {
		r.status.logger.Info("tiercache: the outbox could not record the database's identity, so new processes may not share the entries in Redis", "cause", err)
	}
	return false, nil
}
