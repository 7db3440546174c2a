package bloom

import (
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// minSize is the smallest filter, in bytes. In a smaller one, too many keys would
// set exactly the same bits for the false positive rate to hold.
const minSize = 1024

// probesFor returns how many bits each key should set for a false positive rate.
func probesFor(rate float64) int {
	return min(max(int(math.Round(-math.Log2(rate))), 1), format.MaxProbes)
}

// bitsPerKey returns the space that a key needs for a false positive rate. It adds
// 3% to the textbook figure, so that the rate is a ceiling and not an average.
func bitsPerKey(rate float64) float64 {
	k := float64(probesFor(rate))
	return -1.03 * k / math.Log1p(-math.Pow(rate, 1/k))
}

// newHead sizes a new filter, and gives it an ID.
func newHead(capacity int64, rate float64) format.FilterHead {
	size := min(max(float64(capacity)*bitsPerKey(rate)/8, minSize), format.MaxFilterSize)
	return format.FilterHead{
		ID:       rand.Uint64() | 1, // Never zero.
		Probes:   probesFor(rate),
		Size:     (int(size) + 7) &^ 7, // Whole words.
		Capacity: capacity,
	}
}

// bitmap is a Bloom filter that needs no lock, since bits are only ever set. Its
// positions and bit order are those of l2's filter_add.lua and Redis's SETBIT.
type bitmap struct {
	words  []atomic.Uint64
	probes int
	ones   atomic.Int64 // How many bits are set.
}

func newBitmap(head format.FilterHead) *bitmap {
	return &bitmap{words: make([]atomic.Uint64, head.Size/8), probes: head.Probes}
}

func (b *bitmap) has(hash uint64) bool {
	size := uint32(len(b.words)) * 64
	step, at := uint32(hash>>32)%size, uint32(hash)%size
	// The top bit of all stays set while every probe finds a 1. With no branch
	// for each probe, the processor can fetch their words at the same time. The
	// one early exit comes after three probes, which turn away seven unknown
	// keys in eight.
	words, all := b.words, uint64(1<<63)
	for i := range b.probes {
		if i == 3 && all == 0 {
			return false
		}
		all &= words[at/64].Load() << (at % 64)
		at = wrap(at+step, size)
	}
	return all != 0
}

func (b *bitmap) add(hash uint64) {
	size := uint32(len(b.words)) * 64
	step, at := uint32(hash>>32)%size, uint32(hash)%size
	for range b.probes {
		b.or(int(at/64), 1<<63>>(at%64))
		at = wrap(at+step, size)
	}
}

// wrap returns n%size without a division, for n below 2*size and size at most
// 2^31. If n is below size, the subtraction overflows and min picks n.
func wrap(n, size uint32) uint32 { return min(n, n-size) }

// or sets bits of one word. It looks first, so that adding a key that is already
// there writes nothing to memory that other cores are reading.
func (b *bitmap) or(i int, mask uint64) {
	if b.words[i].Load()&mask != mask {
		b.ones.Add(int64(bits.OnesCount64(mask &^ b.words[i].Or(mask))))
	}
}

// merge sets the bits of a downloaded piece that starts at a byte offset. It
// keeps the bits that were added during the download.
func (b *bitmap) merge(offset int, piece string) {
	for i := 0; i+8 <= len(piece); i += 8 {
		b.or((offset+i)/8, binary.BigEndian.Uint64([]byte(piece[i:i+8])))
	}
}

func (b *bitmap) bytes() []byte {
	out := make([]byte, 0, 8*len(b.words))
	for i := range b.words {
		out = binary.BigEndian.AppendUint64(out, b.words[i].Load())
	}
	return out
}

// fill returns the share of bits that are set.
func (b *bitmap) fill() float64 { return float64(b.ones.Load()) / float64(64*int64(len(b.words))) }

// estimateKeys estimates from the fill how many distinct keys were added.
func (b *bitmap) estimateKeys() int64 {
	return int64(-64 * float64(len(b.words)) / float64(b.probes) * math.Log1p(-min(b.fill(), 0.999)))
}
