package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// handoverTTL is for how long a fleet may be down, and still notice a restore when it starts.
	handoverTTL = 30 * 24 * time.Hour
	// termBits are the bits of a relay's ID that are its own. It inherits the others, which
	// therefore name the outbox, in its replicas and backups too.
	termBits = 31
)

// nextRelayID returns an ID for the relay that follows former.
func nextRelayID(former int64) int64 {
	if former>>termBits <= 0 {
		former = rand.Int64() | 1<<62
	}
	return former>>termBits<<termBits | rand.Int64N(1<<termBits)
}

// An outbox has these notes in Redis, under numbers that no relay has.
func handoverNote(relay int64) int64 { return -2 * (relay >> termBits) }
func repairNote(relay int64) int64   { return handoverNote(relay) - 1 }

// latestNote is a copy of the handover, for a database that is restored to a time before its
// relays' IDs had their present bits.
func latestNote(table string) int64 { return -1 - int64(format.Hash(table)>>(64-termBits)) }

// handover is what a relay leaves in Redis for the next one, which may start long after it.
type handover struct {
	witness
	Server int64
	// Masters names the servers that have acknowledged all the delivered rows. While those are
	// still Redis's masters, no row needs to be sent again.
	Masters string
	Caches  []string // Those that the outbox has had rows for.
	// Loose has the caches whose rows have been delivered with their other spellings.
	Loose map[string]looseness `json:",omitempty"`
	// Vouched is the time up to which the witness stands for every commit, on Redis's clock.
	// DoubtFrom is such a time from before a change of server that no relay has dealt with yet.
	Vouched   int64
	DoubtFrom int64 `json:",omitempty"`
}

func (h handover) String() string {
	text, _ := json.Marshal(h) // It has only numbers and texts.
	return string(text)
}

// inherit returns what the relays before id have left, if anything. It clears the caches if
// the database has lost commits since, which every process that knew of them may have missed.
func (p *process) inherit(ctx context.Context, id int64) (h handover, err error) {
	h, err = p.readHandover(ctx, handoverNote(id))
	if err == nil && h.Vouched == 0 {
		// The copy may be that of another database, or older than a relay of an earlier release.
		h, err = p.readHandover(ctx, latestNote(p.cfg.Table))
		h = handover{witness: h.witness, Caches: h.Caches}
	}
	if err != nil || h.witness == (witness{}) && len(h.Caches) == 0 {
		return h, err
	}
	for _, cache := range h.Caches {
		p.noteFed(cache)
	}
	s, err := p.table.readState(ctx, h.witness)
	if err == nil && h.isLostIn(s) {
		err = p.clearBeforeTerm(ctx, "its database has lost commits that an earlier relay had seen", h.witness)
	}
	return h, err
}

func (p *process) readHandover(ctx context.Context, note int64) (h handover, err error) {
	text, err := p.link.ReadNote(ctx, note)
	if err != nil {
		return h, fmt.Errorf("%w: %w", errUndelivered, err)
	}
	if json.Unmarshal([]byte(text), &h) != nil {
		return handover{}, nil //nolint:nilerr // There is none.
	}
	return h, nil
}

// clearBeforeTerm clears the caches once for each loss. Only a relay can record that, and this
// process may go on failing to become one, as on a database that is read-only.
func (p *process) clearBeforeTerm(ctx context.Context, because string, loss witness) error {
	if p.clearedFor[because] != loss {
		p.clearedFor[because] = loss
		p.clearEverything(ctx, because)
	}
	return p.flush(ctx)
}

// noteFed notes that the outbox has had a row for a cache.
func (p *process) noteFed(cache string) {
	if at, known := slices.BinarySearch(p.fed, cache); !known && len(p.fed) < maxNames {
		p.fed = slices.Insert(p.fed, at, cache)
	}
}

// handOver brings the note for the next relay up to date.
func (r *relay) handOver(ctx context.Context) error {
	text := handover{r.witness, r.server, r.vouchedMasters, r.fed, r.loose, r.vouched, r.doubtFrom}.String()
	err := r.link.PostNote(ctx, handoverNote(r.id), text, handoverTTL)
	if err == nil && r.copied != r.witness {
		err = r.link.PostNote(ctx, latestNote(r.cfg.Table), text, handoverTTL)
	}
	if err == nil {
		r.copied = r.witness
	}
	return err
}
