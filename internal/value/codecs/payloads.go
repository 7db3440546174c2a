package codecs

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/internal/value/jsonshape"
)

// The first compareFirst values are compared with what a lossy codec makes of them, and
// after those one in compareEvery.
const (
	compareFirst = 256
	compareEvery = 64
)

// Payloads converts between one cache's values and the bytes in Redis. It guards against the
// ways in which a codec gives a wrong value without failing. Its parameters of type any hold a
// pointer to a value.
type Payloads struct {
	// StaysHere says that the cache has no Redis, so a value that cannot be stored costs nothing.
	StaysHere bool

	codec     Erased
	plan      *value.Plan
	seals     seals
	leavesOut bool // The codec may fill in a field that is tagged `cache:"-"`.
	warnings  *warning.List

	encoded     atomic.Uint64 // The number of values so far.
	logMismatch func()
}

// NewPayloads returns the Payloads of a cache with this codec.
func NewPayloads(codec Erased, warnings *warning.List, logger *slog.Logger) *Payloads {
	plan := value.PlanOf(codec.Type)
	return &Payloads{
		codec: codec, plan: plan, seals: newSeals(&codec, plan), leavesOut: plan.LeavesOut(), warnings: warnings,
		logMismatch: sync.OnceFunc(func() {
			logger.Info("tiercache: entries that were written for another type, or are damaged, count as misses; "+
				"this is a deploy that changes the type or the codec, or else two caches share a Name", "type", codec.Type.String())
		}),
	}
}

// Encode returns the payload and the Shape of an entry for *loaded. It sets *kept to the value
// that a reader of that entry would get, which shares no mutable memory with *loaded.
//
// If the error is a [*value.Unstorable], then *kept is a copy that only this process can serve.
func (p *Payloads) Encode(loaded, kept any) (payload []byte, shape uint32, err error) {
	encoded, err := p.codec.encode(p.plan, loaded)
	if unstorable, ok := errors.AsType[*value.Unstorable](err); ok {
		p.plan.Copy(kept, loaded)
		if !p.StaysHere {
			p.warnings.Add(p.explain(unstorable))
		}
		return nil, 0, unstorable
	}
	if err != nil {
		return nil, 0, newError("Marshal", err, p.codec.Advice)
	}
	if p.codec.Kind == Foreign {
		encoded = bytes.Clone(encoded) // The user's Marshal may return memory that it uses again.
	}
	if err = p.unmarshal(p.ownCopy(encoded), kept); err != nil {
		return nil, 0, newError("Unmarshal", err, p.codec.Advice)
	}
	if p.codec.Lossy && p.isDueToCompare() {
		p.warnOfChanges(loaded, kept)
	}
	if payload, err = p.codec.compress(encoded); err != nil {
		return nil, 0, newError("Marshal", err, p.codec.Advice)
	}
	shape = p.seals.of(payload)
	if b, ok := loaded.(*[]byte); ok && *b == nil && p.codec.Kind == Raw {
		*kept.(*[]byte), shape = nil, p.seals.ofNilBytes()
	}
	return payload, shape | p.seals.shareable(encoded), nil
}

// EncodeAbsence is Encode for a row that does not exist.
func (p *Payloads) EncodeAbsence() (payload []byte, shape uint32) { return nil, p.seals.absence }

// Decode sets *into, which is zero, to the value of an entry from Redis. It leaves it alone for
// an absence. It reports false if the entry is damaged, or was written for another type.
func (p *Payloads) Decode(stored seam.Entry, into any) bool {
	var ok bool
	switch shape := stored.Shape &^ format.ShapeUnmarked; {
	case stored.Absent:
		ok = shape == p.seals.absence || shape == 0
	case shape == p.seals.of(stored.Payload):
		encoded, err := p.codec.decompress(stored.Payload)
		return err == nil && p.unmarshal(encoded, into) == nil
	case p.codec.Kind == Raw && len(stored.Payload) == 0 && shape == p.seals.ofNilBytes():
		return true
	default:
		ok = p.decodeUnsealed(&stored, into)
	}
	if !ok {
		p.logMismatch()
	}
	return ok
}

// decodeUnsealed reads the entries of earlier releases. Those have a hash of the type's JSON,
// or RawHash, or else zero: no codec but the default stored a shape, and that not always.
func (p *Payloads) decodeUnsealed(stored *seam.Entry, into any) bool {
	kind, known := p.codec.Kind, p.seals.json.Hash
	if kind == Raw {
		known = jsonshape.RawHash
	}
	if stored.Shape != 0 && stored.Shape != known {
		return false
	}
	encoded, err := p.codec.decompress(stored.Payload)
	switch {
	case err != nil:
		return false
	case kind == Raw || kind == Binary:
		return p.unmarshal(encoded, into) == nil
	case kind == Foreign:
		defer p.clearLeftOut(into)
		return p.codec.Encoding.Unmarshal(p.ownCopy(encoded), into) == nil && encodesTo(p.codec.Encoding, into, encoded)
	case known == 0 || json.Unmarshal(encoded, into) != nil:
		return false
	}
	p.clearLeftOut(into)
	return stored.Shape == known || (!p.seals.json.Omits && encodesTo(standardJSON{}, into, encoded))
}

// encodesTo stands in for a shape. If the writer's type had other fields, then what was
// decoded gives other bytes.
func encodesTo(encoding Encoding, v any, encoded []byte) bool {
	again, err := encoding.Marshal(v)
	return err == nil && bytes.Equal(again, encoded)
}

// ownCopy protects bytes that are still needed from the user's Unmarshal, which may change
// them, as one that decrypts in place does.
func (p *Payloads) ownCopy(encoded []byte) []byte {
	if p.codec.Kind == Foreign {
		return bytes.Clone(encoded)
	}
	return encoded
}

func (p *Payloads) unmarshal(encoded []byte, into any) error {
	err := p.codec.Encoding.Unmarshal(encoded, into)
	if err == nil && p.codec.Kind != Exact {
		p.clearLeftOut(into)
	}
	return err
}

func (p *Payloads) clearLeftOut(v any) {
	if p.leavesOut {
		p.plan.Copy(v, v)
	}
}

// isDueToCompare counts a value, and reports whether it is in the sample.
func (p *Payloads) isDueToCompare() bool {
	n := p.encoded.Add(1)
	return n <= compareFirst || n%compareEvery == 0
}

// warnOfChanges advises the default codec only for a value that it can store.
func (p *Payloads) warnOfChanges(loaded, kept any) {
	differences := p.plan.Compare(loaded, kept)
	if len(differences) == 0 {
		return
	}
	remedy := " Remove Config.Codec, since the default codec is exact, or tag the field `cache:\"-\"` if it need not be kept."
	_, err := p.plan.Encode(nil, loaded)
	unstorable, refused := errors.AsType[*value.Unstorable](err)
	if refused {
		remedy = " Tag the field `cache:\"-\"` if it need not be kept."
	}
	for _, d := range differences {
		// JSON is what explain advises for an entity, because it leaves the client out.
		if isClient := refused && inEntity(unstorable) && strings.HasSuffix("."+d.Path, ".config"); !isClient {
			p.warnings.Add(d.String() + remedy)
		}
	}
}

// inEntity reports whether the place is in the client of an entity of ent.
func inEntity(u *value.Unstorable) bool {
	return strings.HasSuffix(u.Path, "config.driver") || strings.HasSuffix(u.Path, "config.log")
}

// explain words the warning for a value that cannot be stored.
func (p *Payloads) explain(u *value.Unstorable) string {
	remedy := "Change that part to plain data, or tag its field `cache:\"-\"` to leave it out."
	switch {
	case u.InMessage:
		remedy = "For a protobuf message, set Config.Codec to protobuf.New from package codec/protobuf."
	case inEntity(u):
		remedy = "For an entity of ent, set Config.Codec to json.New from package codec/json, which leaves the client out."
	}
	return "A value cannot be stored, because " + u.Error() + ". It stays in this process, and every process loads it for itself. " + remedy
}
