package tiered

import (
	"bytes"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/value/codecs"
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

// payloadCodec converts between values and the bytes in Redis. It guards against the
// ways in which a Codec gives a wrong value without failing.
type payloadCodec[V any] struct {
	codec *codecs.Described[V]
	// shapeHash is stored with each entry, and tells readers what type wrote it. It is
	// zero unless the encoding is the default, since other bytes mean nothing to the cache.
	shapeHash uint32
	shape     *jsonshape.Shape // Nil unless values are stored as JSON by default.
	warnings  *warning.List

	encoded          atomic.Uint64 // The number of values so far.
	listOmittedUntil atomic.Int64  // A mono.Time.
	logOtherShape    func()
}

func newPayloadCodec[V any](codec Codec[V], warnings *warning.List, logger *slog.Logger) *payloadCodec[V] {
	pc := &payloadCodec[V]{codec: codecs.Describe[V](codec), warnings: warnings}
	pc.listOmittedUntil.Store(int64(mono.LongAgo))
	switch pc.codec.Kind {
	case codecs.Raw:
		pc.shapeHash = jsonshape.RawHash
	case codecs.JSON:
		pc.shape = jsonshape.Of(reflect.TypeFor[V]())
		pc.shapeHash = pc.shape.Hash()
	default:
	}
	pc.logOtherShape = sync.OnceFunc(func() {
		logger.Info("tiercache: entries that were written for another type count as misses; "+
			"this is a deploy that adds a field, or else two caches share a Name", "type", reflect.TypeFor[V]().String())
	})
	return pc
}

// encode returns the bytes for Redis, and the value that a reader of those would get.
func (pc *payloadCodec[V]) encode(value V) (payload []byte, decoded V, err error) {
	if payload, err = pc.codec.Encoding.Marshal(value); err != nil {
		return nil, decoded, pc.failure("Marshal", err)
	}
	toDecode := payload
	if pc.codec.Kind == codecs.Foreign {
		// The user's Marshal may return memory that it or the loader uses again, and
		// Unmarshal may change what it is given, as one that decrypts in place does.
		payload, toDecode = bytes.Clone(payload), bytes.Clone(payload)
	}
	if decoded, err = pc.codec.Encoding.Unmarshal(toDecode); err != nil {
		return nil, decoded, pc.failure("Unmarshal", err)
	}
	if pc.codec.Lossy && pc.isDueToCompare() {
		pc.compare(value, decoded)
	}
	if pc.shape != nil && mono.Now() < mono.Time(pc.listOmittedUntil.Load()) {
		// During a deploy, list the omitted fields. Without them the other release could
		// not tell an empty field from one that this type lacks, and the two would keep
		// replacing each other's entries.
		payload = pc.shape.AppendOmitted(payload)
	}
	if payload, err = pc.codec.Compress(payload); err != nil {
		return nil, decoded, pc.failure("Marshal", err)
	}
	return payload, decoded, nil
}

// decode returns the value of an entry from Redis, which is zero for an absence. It
// reports false if the entry is unreadable, or was written for another type.
func (pc *payloadCodec[V]) decode(stored seam.Entry) (value V, ok bool) {
	if stored.Absent {
		return value, pc.fits(&stored)
	}
	var err error
	if stored.Payload, err = pc.codec.Decompress(stored.Payload); err != nil || !pc.fits(&stored) {
		return value, false
	}
	value, err = pc.codec.Encoding.Unmarshal(stored.Payload)
	return value, err == nil
}

// isDueToCompare counts a value, and reports whether it is in the sample.
func (pc *payloadCodec[V]) isDueToCompare() bool {
	n := pc.encoded.Add(1)
	return n <= compareFirst || n%compareEvery == 0
}

// compare warns if the codec has changed a value. Each call moves both values to the heap.
func (pc *payloadCodec[V]) compare(loaded, decoded V) {
	for _, difference := range valuediff.Find(&loaded, &decoded) {
		pc.warnings.Add(difference.String())
	}
}

// failure returns the error for a method of the codec that has failed with cause.
func (pc *payloadCodec[V]) failure(method string, cause error) error {
	return load.NewCodecError(method, cause, pc.codec.Advice)
}

// fits reports whether an entry from Redis has all that V needs. The decoder cannot
// say: it leaves a field at zero when the payload lacks it.
func (pc *payloadCodec[V]) fits(stored *seam.Entry) bool {
	if pc.shapeHash == 0 || stored.Shape == pc.shapeHash {
		return true
	}
	writerKnown := stored.Shape != 0 // The first release and other codecs store no hash.
	if writerKnown {
		pc.listOmittedUntil.Store(int64(mono.Now().Add(listOmittedFor)))
	}
	var missing bool
	switch {
	case stored.Absent: // An unrelated cache's loader has looked in another table.
		missing = writerKnown
	case pc.shape == nil || stored.Shape == jsonshape.RawHash: // At most one of the two uses JSON.
		missing = writerKnown
	default:
		_, missing = pc.shape.Missing(stored.Payload, writerKnown)
	}
	if missing {
		pc.logOtherShape()
	}
	return !missing
}
