package fresh

import (
	"bufio"
	"net"
	"net/http"
)

// response calls a function once, before anything final is sent.
type response struct {
	http.ResponseWriter
	before func() // Nil once it has been called.
}

func (r *response) begin() {
	if before := r.before; before != nil {
		r.before = nil
		before()
	}
}

func (r *response) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		r.begin()
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(body []byte) (int, error) {
	r.begin()
	return r.ResponseWriter.Write(body)
}

func (r *response) Flush() { _ = r.FlushError() }

func (r *response) FlushError() error {
	r.begin()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.begin()
	return http.NewResponseController(r.ResponseWriter).Hijack()
}

// Unwrap is for http.ResponseController.
func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }
