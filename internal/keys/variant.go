package keys

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"unsafe"
)

// variant tells apart keys that have the same text, because a MarshalText leaves
// data out. An entry may answer only a key with the same text and variant.
//
// It is zero for a key whose text says everything. It depends only on the key,
// and is the same in every process and on every platform.
func (f *Format) variant(key, onHeap unsafe.Pointer) uint64 {
	if len(f.plan.lossy) == 0 && !f.plan.nullIsAmbiguous {
		return 0
	}
	return f.plan.variant(key, onHeap)
}

// Problem returns a sentence that says what the text of every key leaves out,
// and what to change, or "" if nothing is known to be wrong with every key.
func (f *Format) Problem() string {
	for _, part := range f.plan.lossy {
		if cause := part.probed.cause(); cause != "" {
			return f.plan.problem(part, cause)
		}
	}
	return ""
}

// ProblemWith is Problem, and also finds what only some keys show. It is "" for
// a key whose variant is zero. The sentence has none of the key's contents.
func (f *Format) ProblemWith(key any) string {
	if problem := f.Problem(); problem != "" || len(f.plan.lossy) == 0 {
		return problem
	}
	onHeap := addressOf(key)
	for _, part := range f.plan.lossy {
		if cause := part.probed.in(part.in(onHeap)).cause(); cause != "" {
			return f.plan.problem(part, cause)
		}
	}
	return ""
}

func (p *plan) variant(key, onHeap unsafe.Pointer) uint64 {
	var scratch [128]byte
	data := scratch[:0]
	if p.nullIsAmbiguous && !p.parts[0].valid(key) {
		data = append(data, nullText...)
	}
	for _, part := range p.lossy {
		v := part.in(onHeap)
		data = append(data, part.probed.in(v).fingerprint(v)...)
	}
	if len(data) == 0 {
		return 0
	}
	sum := sha256.Sum256(data)
	return max(binary.BigEndian.Uint64(sum[:]), 1)
}

func (p *plan) problem(part part, cause string) string {
	return fmt.Sprintf("The key type %v can give different keys the same text, because the MarshalText of %v %s. "+
		"Such keys get their own values, but they evict and invalidate each other. "+
		"Remove MarshalText and UnmarshalText from %v (if it gets them from an embedded field, give that field a name), "+
		"and the cache will write every field itself.", p.typ, part.typ, cause, part.typ)
}

// cause ends the sentence "MarshalText ...", or is "" if nothing is lost.
func (l lostFields) cause() string {
	switch {
	case len(l.omitted) > 0:
		return "leaves out " + namesOf(l.omitted)
	case len(l.merged) > 0:
		return "does not mark the boundary between " + namesOf(l.merged)
	default:
		return ""
	}
}

func namesOf(fields []*field) string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = strings.TrimPrefix(f.name, ".")
	}
	last := len(names) - 1
	if last == 0 {
		return "the field " + names[0]
	}
	return "the fields " + strings.Join(names[:last], ", ") + " and " + names[last]
}
