package guide

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/fresh"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

// Handler shows and renames users. It has no logins.
func (s *Service) Handler() (http.Handler, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /users/{email}", s.showUser)
	mux.HandleFunc("PUT /users/{email}", s.renameUser)

	ownWrites, err := fresh.Middleware(fresh.Config{Sync: s.db.Sync})
	if err != nil {
		return nil, err
	}
	return ownWrites(mux), nil
}

func (s *Service) showUser(w http.ResponseWriter, r *http.Request) {
	user, err := s.byEmail.Get(r.Context(), r.PathValue("email"))
	if err != nil {
		fail(w, err)
		return
	}
	_ = json.NewEncoder(w).Encode(user)
}

func (s *Service) renameUser(w http.ResponseWriter, r *http.Request) {
	_, err := s.pool.ExecContext(r.Context(), "UPDATE users SET name = $1 WHERE lower(email) = lower($2)", r.FormValue("name"), r.PathValue("email"))
	if err != nil {
		fail(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, tiered.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, tiered.ErrInvalidKey):
		status = http.StatusBadRequest
	case errors.Is(err, tiered.ErrOverloaded):
		status = http.StatusServiceUnavailable
	case !errors.Is(err, context.Canceled):
		slog.Error("a request failed", "error", err)
	}
	http.Error(w, http.StatusText(status), status)
}

// Monitor registers the metrics, and serves the status page on admin.
func (s *Service) Monitor(registry prometheus.Registerer, admin *http.ServeMux) {
	collector := metrics.For(s.db)
	registry.MustRegister(collector)
	admin.Handle("/debug/cache", collector.Handler())
}
