package codecs

import (
	"io"
	"math/big"
	"net/netip"
	"testing"
	"time"
)

// Whether a type is exported matters where it is embedded.
type (
	Opaque struct{ _ int }
	Plain  struct{ N int }
	plain  struct{ N int }
	tree   struct{ Children []*tree }
)

// refusal returns what tiered.New would say of V. Going through New would have the
// compiler build a whole cache for each type.
func refusal[V any]() string {
	_, problem := Default[V]()
	return problem
}

func TestDefaultRefusesTypesThatJSONWouldEmpty(t *testing.T) {
	t.Parallel()
	for name, problem := range map[string]string{
		"unexported fields":                         refusal[Opaque](),
		"a pointer to them":                         refusal[*Opaque](),
		"a slice of them":                           refusal[[]Opaque](),
		"a map of them":                             refusal[map[string]*Opaque](),
		"them, embedded":                            refusal[struct{ Opaque }](),
		"them, embedded through a pointer":          refusal[struct{ *Opaque }](),
		"them, as the only field":                   refusal[struct{ Only Opaque }](),
		"an embedded pointer to an unexported type": refusal[struct{ *plain }](),
		"omitted fields": refusal[struct {
			N int `json:"-"`
		}](),
		"an omitted embedded struct": refusal[struct {
			Plain `json:"-"`
		}](),
		"a channel":            refusal[chan int](),
		"a function":           refusal[func()](),
		"a complex number":     refusal[complex128](),
		"an interface":         refusal[io.Reader](),
		"a map with such keys": refusal[map[Plain]int](),
	} {
		if problem == "" {
			t.Errorf("%s: the type was accepted", name)
		}
	}
}

func TestDefaultAcceptsTypesThatJSONKeeps(t *testing.T) {
	t.Parallel()
	for _, problem := range []string{
		refusal[struct{ N, n int }](), refusal[struct{ Plain }](), refusal[struct{ *Plain }](), refusal[struct{ plain }](),
		refusal[tree](), refusal[struct{}](), refusal[map[int]struct{}](), refusal[any](), refusal[map[netip.Addr]bool](),
		refusal[time.Time](), refusal[struct{ time.Time }](), refusal[*big.Int](), refusal[[]netip.Addr](),
		refusal[struct {
			Opaque Opaque
			N      int
		}](),
	} {
		if problem != "" {
			t.Error(problem)
		}
	}
}

func TestBytesAreCopiedIfTheirEntryWouldKeepMuchMoreMemory(t *testing.T) {
	t.Parallel()
	for size, want := range map[int]bool{1: true, 2 << 10: true, 4 << 10: true, 32 << 10: true, 5000: false, 1 << 20: false} {
		payload := make([]byte, size)
		value, _ := bytesCodec{}.Unmarshal(payload)
		if copied := &value[0] != &payload[0]; copied != want {
			t.Errorf("%d bytes: copied is %v, want %v", size, copied, want)
		}
	}
}
