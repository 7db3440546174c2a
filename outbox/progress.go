package outbox

import (
	"fmt"
	"time"
)

const (
	// progressEvery is how often the relay leaves its progress in Redis, and progressTTL is
	// how long that lasts. The other processes follow the table once it has gone.
	progressEvery = 500 * time.Millisecond
	progressTTL   = 2 * time.Second
)

// progress is what the relay tells the other processes, through Redis. While they find it
// there, they send the database no query.
type progress struct {
	delivered, backlog int64
	lag                time.Duration
	witness            witness
	troubled           bool   // Some triggers are amiss, so the others should inspect them too.
	spellings          uint64 // Their digest, or zero while the relay is learning them.
}

func (p progress) String() string {
	return fmt.Sprint(p.delivered, p.backlog, p.lag.Milliseconds(), p.witness.Position, p.witness.WrittenAt, p.troubled, p.spellings)
}

// parseProgress needs only the first three fields, and ignores any that a later release adds.
func parseProgress(text string) (p progress, ok bool) {
	var lag int64
	fields, _ := fmt.Sscan(text, &p.delivered, &p.backlog, &lag, &p.witness.Position, &p.witness.WrittenAt, &p.troubled, &p.spellings)
	if p.lag = time.Duration(lag) * time.Millisecond; fields == 3 {
		p.witness.Position = p.delivered
	}
	return p, fields >= 3
}
