package metrics

import "fmt"

// box shows one part of a cache on the page.
type box struct {
	Name  string
	About string // What it is, for someone who has not read the manual.
	Color string // The class of its series in the charts.
	State string
	Level level
	// Figure is the one number to take in, and Caption says what it is.
	Figure, Caption string
	Facts           []string
	// Note says what the State means for the cache's readers.
	Note        string
	Problem     string
	Limitations []string
}

// count adds a fact about n, unless it is zero.
func (b *box) count(n float64, format string) {
	if n > 0 {
		b.Facts = append(b.Facts, fmt.Sprintf(format, number(n)))
	}
}

// besidePath returns the boxes of the optional parts that no read passes through.
func (r *report) besidePath() []box {
	var boxes []box
	if r.seen.Limiter.Fleet.Name != "" {
		boxes = append(boxes, r.seen.budgetBox())
	}
	if r.seen.outbox() != nil {
		boxes = append(boxes, r.seen.outboxBox())
	}
	if r.seen.replica != nil {
		boxes = append(boxes, r.seen.replicaBox())
	}
	if r.seen.Audit != nil {
		boxes = append(boxes, r.seen.auditBox())
	}
	return boxes
}
