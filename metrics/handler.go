package metrics

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
)

// HandlerOption changes what [Collector.Handler] shows.
type HandlerOption func(*handler)

// ShowKeys puts whole keys in the page and its JSON. Use it only if no key of any
// cache is personal or secret, or if all who can reach the page may see them.
func ShowKeys() HandlerOption { return func(h *handler) { h.showKeys = true } }

type handler struct {
	collector *Collector
	showKeys  bool
}

// Handler returns the status page: HTML for a browser, and JSON otherwise. It is
// read-only, fetches nothing from elsewhere, and works at any path. It shows the
// addresses and errors of Redis and of the databases, but no key without [ShowKeys], and
// never a value. It has no access control, so mount it where only operators can reach it.
//
// With ?runbook in the address it serves the runbook, to which the page links.
//
// From the first call on, the collector samples each cache once a second and
// keeps five minutes, so that the page opens on what has already happened.
func (c *Collector) Handler(options ...HandlerOption) http.Handler {
	h := &handler{collector: c}
	for _, option := range options {
		option(h)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watched = true
	c.keepSampling()
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	var body bytes.Buffer
	var err error
	header.Set("Content-Type", "text/html; charset=utf-8")
	switch query := r.URL.Query(); {
	case query.Has(runbookParameter):
		err = writeRunbook(&body, query)
	case strings.Contains(r.Header.Get("Accept"), "text/html"):
		err = writePage(&body, processOf(r), h.reports(), h.showKeys, query)
	default:
		header.Set("Content-Type", "application/json")
		encoder := json.NewEncoder(&body)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(map[string]any{"process": processOf(r), "caches": h.reports()})
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	header.Add("Vary", "Accept")
	_, _ = body.WriteTo(w) // It fails only if the client has gone.
}

func (h *handler) reports() []*report {
	reports := []*report{}
	for _, o := range observeAll(h.collector.current()) {
		reports = append(reports, o.report(h.showKeys))
	}
	return reports
}
