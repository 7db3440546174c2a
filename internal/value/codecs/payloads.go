package codecs

import (
	"bytes"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/value/jsonshape"
	"github.com/tiercache/tiercache/internal/value/valuediff"
)

const (
	// The first compareFirst values are compared with what a lossy codec makes of them, and
	// after those one in compareEvery.
	compareFirst = 256
	compareEvery = 64
	// An entry of another shape means that a deploy is going on. Entries list their
	// omitted fields for listOmittedFor after that.
	listOmittedFor = 10 * time.Minute
)

// Payloads converts between values and the bytes in Redis. It guards against the
// ways in which a Codec gives a wrong value without failing. It takes each value as a pointer to it.
type Payloads struct {
	codec Erased
	// shapeHash is stored with each entry, and tells readers what type wrote it. It is
	// zero unless the encoding is the default, since other bytes mean nothing to the cache.
	shapeHash uint32
	shape     *jsonshape.Shape // Nil unless values are stored as JSON by default.
	warnings  *warning.List

	encoded          atomic.Uint64 // The number of values so far.
	listOmittedUntil atomic.Int64  // A mono.Time.
	logOtherShape    func()
}

// NewPayloads returns the Payloads of a cache with this codec.
func NewPayloads(codec Erased, warnings *warning.List, logger *slog.Logger) *Payloads {
	p := &Payloads{codec: codec, warnings: warnings}
	p.listOmittedUntil.Store(int64(mono.LongAgo))
	switch p.codec.Kind {
	case Raw:
		p.shapeHash = jsonshape.RawHash
	case JSON:
		p.shape = jsonshape.Of(codec.Type)
		p.shapeHash = p.shape.Hash()
	default:
	}
	p.logOtherShape = sync.OnceFunc(func() {
		logger.Info("tiercache: entries that were written for another type count as misses; "+
			"this is a deploy that adds a field, or else two caches share a Name", "type", codec.Type.String())
	})
	return p
}

// Encode returns the bytes and the shape for Redis. It sets kept to the value that a reader
// of those would get.
func (p *Payloads) Encode(loaded, kept any) (payload []byte, shape uint32, err error) {
	if payload, err = p.codec.Marshal(loaded); err != nil {
		return nil, 0, p.failure("Marshal", err)
	}
	toDecode := payload
	if p.codec.Kind == Foreign {
		// The user's Marshal may return memory that it or the loader uses again, and
		// Unmarshal may change what it is given, as one that decrypts in place does.
		payload, toDecode = bytes.Clone(payload), bytes.Clone(payload)
	}
	if err = p.codec.Unmarshal(toDecode, kept); err != nil {
		return nil, 0, p.failure("Unmarshal", err)
	}
	if p.codec.Lossy && p.isDueToCompare() {
		for _, difference := range valuediff.Find(loaded, kept) {
			p.warnings.Add(difference.String())
		}
	}
	if p.shape != nil && mono.Now() < mono.Time(p.listOmittedUntil.Load()) {
		// During a deploy, list the omitted fields. Without them the other release could
		// not tell an empty field from one that this type lacks, and the two would keep
		// replacing each other's entries.
		payload = p.shape.AppendOmitted(payload)
	}
	if payload, err = p.codec.Compress(payload); err != nil {
		return nil, 0, p.failure("Marshal", err)
	}
	return payload, p.shapeHash, nil
}

// EncodeAbsence is Encode for a row that does not exist.
func (p *Payloads) EncodeAbsence() (payload []byte, shape uint32) { return nil, p.shapeHash }

// Decode sets into, which is zero, to the value of an entry from Redis, if it has one. It
// reports false if the entry is unreadable, or was written for another type.
func (p *Payloads) Decode(stored seam.Entry, into any) bool {
	if stored.Absent {
		return p.fits(&stored)
	}
	var err error
	if stored.Payload, err = p.codec.Decompress(stored.Payload); err != nil || !p.fits(&stored) {
		return false
	}
	return p.codec.Unmarshal(stored.Payload, into) == nil
}

// isDueToCompare counts a value, and reports whether it is in the sample.
func (p *Payloads) isDueToCompare() bool {
	n := p.encoded.Add(1)
	return n <= compareFirst || n%compareEvery == 0
}

// failure returns the error for a method of the codec that has failed with cause.
func (p *Payloads) failure(method string, cause error) error {
	return newError(method, cause, p.codec.Advice)
}

// fits reports whether an entry from Redis has all that the type needs. The decoder cannot
// say: it leaves a field at zero when the payload lacks it.
func (p *Payloads) fits(stored *seam.Entry) bool {
	if p.shapeHash == 0 || stored.Shape == p.shapeHash {
		return true
	}
	writerKnown := stored.Shape != 0 // The first release and other codecs store no hash.
	if writerKnown {
		p.listOmittedUntil.Store(int64(mono.Now().Add(listOmittedFor)))
	}
	var missing bool
	switch {
	case stored.Absent: // An unrelated cache's loader has looked in another table.
		missing = writerKnown
	case p.shape == nil || stored.Shape == jsonshape.RawHash: // At most one of the two uses JSON.
		missing = writerKnown
	default:
		_, missing = p.shape.Missing(stored.Payload, writerKnown)
	}
	if missing {
		p.logOtherShape()
	}
	return !missing
}
