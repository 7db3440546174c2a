package zstd_test

import (
	"bytes"
	"crypto/rand"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/codec/zstd"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyWhatGainsIsCompressedAndEverythingComesBack(t *testing.T) {
	const limit = 3<<20 + 1
	codec, err := zstd.New[[]byte](nil, zstd.Config{MaxBytes: limit})
	if err != nil {
		t.Fatal(err)
	}
	noise := make([]byte, 4096)
	rand.Read(noise)
	frame, _ := codec.Marshal(make([]byte, 4096))
	var all sync.WaitGroup
	for name, test := range map[string]struct {
		value []byte
		asIs  bool
	}{
		"empty":          {nil, true},
		"below MinBytes": {make([]byte, 1023), true},
		"at MinBytes":    {make([]byte, 1024), false},
		"at MaxBytes":    {make([]byte, limit), false},
		"over MaxBytes":  {make([]byte, limit+1), true},
		"random":         {noise, true},
		"a frame itself": {frame, false},
		"a frame's head": {frame[:4], false},
	} {
		all.Go(func() {
			stored, err := codec.Marshal(test.value)
			if asIs := bytes.Equal(stored, test.value); err != nil || asIs != test.asIs {
				t.Errorf("%s: stored as it is: %t, with the error %v", name, asIs, err)
			}
			if got, err := codec.Unmarshal(stored); err != nil || !bytes.Equal(got, test.value) {
				t.Errorf("%s: %d bytes came back as %d, with the error %v", name, len(test.value), len(got), err)
			}
		})
	}
	all.Wait()

	largest, _ := codec.Marshal(make([]byte, limit))
	for name, stored := range map[string][]byte{"cut short": frame[:len(frame)-1], "too large together": append(largest, frame...)} {
		if got, err := codec.Unmarshal(stored); err == nil {
			t.Errorf("frames that are %s were read as %d bytes", name, len(got))
		}
	}
	if _, err := codec.Marshal(append(frame, make([]byte, limit)...)); err == nil {
		t.Error("a value was stored that could not be read back")
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestNewNamesWhatIsWrong(t *testing.T) {
	compressed, _ := zstd.New[string](nil, zstd.Config{})
	for want, err := range map[string]error{
		"Config.MinBytes is -1":  errorOf(zstd.New[string](nil, zstd.Config{MinBytes: -1})),
		"Config.MaxBytes is 100": errorOf(zstd.New[string](nil, zstd.Config{MinBytes: 10, MaxBytes: 100})),
		"compresses already":     errorOf(zstd.New(compressed, zstd.Config{})),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New failed with %v, want %q", err, want)
		}
	}
}
