// Package zstd compresses a cache's larger values in Redis, with Zstandard. L1 holds
// decoded values, so a hit there costs what it did.
//
// A value is stored either as one standard Zstandard frame, or as it was encoded.
package zstd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/tiercache/tiercache/internal/base/check"
	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/tiered"
)

// Config configures compression. A zero field picks its default. Processes that
// share a cache need not agree on it.
type Config struct {
	// MinBytes is the smallest encoded value that is compressed. The default is 1 KiB.
	MinBytes int
	// MaxBytes is the most that an entry may inflate to. An entry that would exceed it
	// is a miss, so a larger value is not compressed. It is at least 1 KiB, and the
	// default is 64 MiB.
	MaxBytes int
}

// New returns a codec that compresses what inner encodes. A nil inner is the cache's
// default codec.
//
// A cache with compression and one without take each other's entries for misses.
func New[V any](inner tiered.Codec[V], cfg Config) (tiered.Codec[V], error) {
	codec := &codecs.Described[V]{Erased: codecs.Erase[V](inner)}
	if err := addCompression(&codec.Erased, cfg); err != nil {
		return nil, err
	}
	return codec, nil
}

func addCompression(codec *codecs.Erased, cfg Config) error {
	cfg.MinBytes, cfg.MaxBytes = cmp.Or(cfg.MinBytes, 1<<10), cmp.Or(cfg.MaxBytes, 64<<20)
	var f check.Fields
	check.NotNegative(&f, "MinBytes", cfg.MinBytes)
	check.Require(&f, cfg.MaxBytes >= max(cfg.MinBytes, zstd.MinWindowSize), "MaxBytes", cfg.MaxBytes, "0, or at least 1 KiB and MinBytes")
	if err := f.Err("zstd: Config"); err != nil {
		return err
	}
	if codec.Compression != nil {
		return errors.New("zstd: the inner codec compresses already")
	}
	// A decoder without a stream starts no goroutine, so it need not be closed.
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(uint64(cfg.MaxBytes)),
		zstd.WithDecoderMaxWindow(min(uint64(cfg.MaxBytes), 1<<40)), zstd.WithDecoderConcurrency(runtime.GOMAXPROCS(0)))
	if err != nil {
		return fmt.Errorf("zstd: %w", err)
	}
	if codec.Kind == codecs.Foreign { // Its identity is empty, like the default's.
		codec.Identity = "own"
	}
	codec.Compression, codec.Identity = compression{cfg, decoder}, "zstd "+codec.Identity
	return nil
}

// frameMagic starts every Zstandard frame.
var frameMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// sharedEncoder serves every cache, because it keeps a window for each processor.
// A single segment makes a frame ask for no more memory than its own content.
var sharedEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true), zstd.WithSingleSegment(true))
})

type compression struct {
	Config
	decoder *zstd.Decoder
}

func (c compression) Compress(encoded []byte) ([]byte, error) {
	// A value that starts like a frame must go inside one, or it would be inflated when read.
	needsFrame := bytes.HasPrefix(encoded, frameMagic)
	switch {
	case needsFrame && len(encoded) > c.MaxBytes:
		return nil, fmt.Errorf("zstd: the value is a Zstandard frame of %d bytes, and Config.MaxBytes is %d", len(encoded), c.MaxBytes)
	case !needsFrame && (len(encoded) < c.MinBytes || len(encoded) > c.MaxBytes):
		return encoded, nil
	}
	encoder, err := sharedEncoder()
	if err != nil {
		return nil, err
	}
	if frame := encoder.EncodeAll(encoded, nil); needsFrame || len(frame) < len(encoded) {
		return frame, nil
	}
	return encoded, nil
}

func (c compression) Decompress(stored []byte) ([]byte, error) {
	if !bytes.HasPrefix(stored, frameMagic) {
		return stored, nil
	}
	return c.decoder.DecodeAll(stored, nil)
}
