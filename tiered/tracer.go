package tiered

import (
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/spans"
)

// Tracer makes spans for a cache's reads and loads. Get one from package tracing.
type Tracer seam.Hidden[spans.Tracer]

// spans returns what t hides, or nil if t is nil.
func (t *Tracer) spans() spans.Tracer {
	if t == nil {
		return nil
	}
	return seam.Reveal((*seam.Hidden[spans.Tracer])(t))
}
