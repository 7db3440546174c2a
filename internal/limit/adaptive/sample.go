package adaptive

import "math"

// sample sums up the latencies of some calls.
//
// It works on logarithms. Congestion multiplies every latency by one factor, which
// then shows as one difference, and a few slow queries among quick ones barely move the mean.
type sample struct {
	n                float64
	latency, squares float64 // The sums of the logarithms of seconds, and of their squares.
	keys             float64 // The sum of the logarithms of the batch sizes.
}

func (s *sample) add(seconds float64, keys int) {
	latency := math.Log(max(seconds, 1e-6))
	s.merge(sample{1, latency, latency * latency, math.Log(float64(max(keys, 1)))})
}

func (s *sample) merge(other sample) {
	*s = sample{s.n + other.n, s.latency + other.latency, s.squares + other.squares, s.keys + other.keys}
}

// shrinkTo has s count as n calls at most, so that later ones can still move it.
func (s *sample) shrinkTo(n float64) {
	if f := n / s.n; f < 1 {
		*s = sample{n, s.latency * f, s.squares * f, s.keys * f}
	}
}

func (s sample) variance() float64 {
	mean := s.latency / s.n
	return max(s.squares/s.n-mean*mean, 0)
}

// change is the logarithm of a ratio of latencies, with its standard error.
type change struct{ logRatio, stdErr float64 }

// slowdownFrom says how much slower the calls of s are than the earlier ones. Batches
// grow as the limit falls, and a larger batch takes longer. So it counts only what holds
// both for each call and for each key: latency has risen, and keys per second have not.
func (s sample) slowdownFrom(earlier sample) change {
	perCall := s.latency/s.n - earlier.latency/earlier.n
	perKey := perCall - (s.keys/s.n - earlier.keys/earlier.n)
	variance := (s.variance()*s.n + earlier.variance()*earlier.n) / (s.n + earlier.n)
	return change{min(perCall, perKey), math.Sqrt(variance/s.n + variance/earlier.n)}
}

// exceeds reports whether the ratio is surely more than factor.
func (c change) exceeds(factor float64) bool { return c.logRatio-2.5*c.stdErr > math.Log(factor) }

// below reports whether the ratio is surely less than factor.
func (c change) below(factor float64) bool { return c.logRatio+2.5*c.stdErr < math.Log(factor) }
