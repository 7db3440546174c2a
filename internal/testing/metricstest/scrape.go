// Package metricstest has what the tests of package metrics share with its suite.
package metricstest

import (
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// Scraped maps a series, written as "name label=value ... ", to its value. A
// histogram's value is its count.
type Scraped map[string]float64

// Scrape gathers through a pedantic registry, which refuses duplicate series.
func Scrape(t *testing.T, c prometheus.Collector) Scraped {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	all := Scraped{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			words := []string{strings.TrimPrefix(family.GetName(), "tiercache_")}
			for _, label := range m.GetLabel() {
				words = append(words, label.GetName()+"="+label.GetValue())
			}
			all[strings.Join(words, " ")+" "] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return all
}

// Sum adds up the series that have every word of selector, and fails if there are none.
func (s Scraped) Sum(t *testing.T, selector string) (sum float64) {
	t.Helper()
	matched := false
	for series, value := range s {
		if !slices.ContainsFunc(strings.Fields(selector), func(word string) bool { return !strings.Contains(" "+series, " "+word+" ") }) {
			sum, matched = sum+value, true
		}
	}
	if !matched {
		t.Errorf("no series for %s", selector)
	}
	return sum
}

// Expect checks the Sum for each selector.
func (s Scraped) Expect(t *testing.T, want map[string]float64) {
	t.Helper()
	for selector, value := range want {
		if got := s.Sum(t, selector); got != value {
			t.Errorf("%s = %v, want %v", selector, got, value)
		}
	}
}
