package format

import (
	"encoding/binary"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Input is an answer of a cache in the same Redis, from which an entry was built.
type Input struct {
	Cache, Key string
	// Digest stands for the answer. It is zero for an absence.
	Digest uint64
	// Loadable says that the cache's own loader, given the key alone, gave that answer.
	Loadable bool
}

const (
	inputsMark = "i"
	// notLoadable is set in the length of an input's key.
	notLoadable = 1 << 15
	// inputLen is the length of an input without its two texts.
	inputLen = 1 + 2 + 8
)

// appendInputs leaves out the cache of an input that has the same as the one before.
func appendInputs(b []byte, inputs []Input) []byte {
	b = append(b, inputsMark...)
	for i, in := range inputs {
		cache, length := in.Cache, uint16(len(in.Key))
		if i > 0 && cache == inputs[i-1].Cache {
			cache = ""
		}
		if !in.Loadable {
			length |= notLoadable
		}
		b = binary.BigEndian.AppendUint16(append(b, byte(len(cache))), length)
		b = append(append(AppendHash(b, in.Digest), cache...), in.Key...)
	}
	return b
}

func parseInputs(raw string) (inputs []Input, ok bool) {
	raw, ok = strings.CutPrefix(raw, inputsMark)
	inputs = make([]Input, 0, len(raw)/(2*inputLen))
	var cache string
	for ok && raw != "" {
		if len(raw) < inputLen {
			return nil, false
		}
		length := number(raw[1:3])
		atKey := inputLen + int(raw[0])
		end := atKey + int(length&^notLoadable)
		if end > len(raw) {
			return nil, false
		}
		if atKey > inputLen {
			cache = raw[inputLen:atKey]
			ok = ValidName(cache)
		}
		ok = ok && cache != ""
		inputs = append(inputs, Input{Cache: cache, Key: raw[atKey:end], Digest: number(raw[3:inputLen]), Loadable: length&notLoadable == 0})
		raw = raw[end:]
	}
	return inputs, ok
}

// SizeOfInputs returns about how many bytes inputs take in an entry.
func SizeOfInputs(inputs []Input) (size int) {
	for _, in := range inputs {
		size += inputLen + len(in.Key)
	}
	return size
}

// Digest returns the digest of a value, which is odd. Changing it costs a load of each entry that has inputs.
func Digest(payload []byte, shape uint32, version int64) uint64 {
	const spread = 0x9e3779b97f4a7c15
	return (xxhash.Sum64(payload)+(uint64(version)<<32^uint64(shape))*spread)<<1 | 1
}
