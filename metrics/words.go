package metrics

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// number writes n with about as many digits as a reader takes in at a glance.
func number(n float64) string {
	switch {
	case n >= 1e15: // A limiter's Rate may be infinite.
		return "∞"
	case n >= 1e5:
		value, prefix := humanize.ComputeSI(n)
		return humanize.FtoaWithDigits(value, 1) + prefix
	case n >= 10:
		return humanize.Comma(int64(math.Round(n)))
	case n > 0 && n < 0.1:
		return "<0.1"
	default:
		return strconv.FormatFloat(math.Round(n*10)/10, 'f', -1, 64)
	}
}

// exactly writes every digit, for counts that differ by little.
func exactly(n uint64) string { return humanize.Comma(int64(n)) }

// percent never rounds some to none, or most to all.
func percent(ratio float64) string {
	switch {
	case ratio > 0.999 && ratio < 1-1e-9:
		return ">99.9%"
	case ratio > 0.99:
		return humanize.FtoaWithDigits(min(ratio+1e-9, 1)*100, 1) + "%"
	default:
		return number(ratio*100) + "%"
	}
}

func plural(n float64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// haveOrHas begins a sentence about n of something.
func haveOrHas(n float64, noun string) string {
	if n == 1 {
		return plural(n, noun) + " has"
	}
	return plural(n, noun) + " have"
}

func latency(seconds float64) string {
	if seconds >= 1 {
		return number(seconds) + " s"
	}
	return number(seconds*1000) + " ms"
}

func age(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", max(d/time.Second, 1))
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	default:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
}

// ageInHistory is age for what may have begun before the oldest sample.
func ageInHistory(d time.Duration) string {
	if d >= historySpan-2*sampleEvery {
		return age(historySpan) + " or more"
	}
	return age(d)
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
