package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"regexp"
	"strconv"
	"unicode/utf8"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"gorm.io/gorm"

	"github.com/tiercache/tiercache/tiered"
)

var (
	validTenant = regexp.MustCompile(`^[a-z0-9-]{1,63}$`)
	validTitle  = regexp.MustCompile(`^\P{Cc}{1,100}$`)

	errBadForm = errors.New("bad form")
)

func (s *shop) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{tenant}/products/{id}", route(s.getPage))
	mux.Handle("POST /{tenant}/products/{id}", route(s.postPrice))
	mux.Handle("POST /{tenant}", route(s.postTitle))
	return http.MaxBytesHandler(otelhttp.NewHandler(s.showOwnWrites(mux), "shop", otelhttp.WithTracerProvider(s.traces)), 4<<10)
}

func (s *shop) getPage(w http.ResponseWriter, r *http.Request) error {
	key, err := keyOf(r)
	if err != nil {
		return err
	}
	page, err := s.pages.Get(r.Context(), key)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = io.WriteString(w, page)
	return nil
}

func (s *shop) postPrice(w http.ResponseWriter, r *http.Request) error {
	key, err := keyOf(r)
	if err != nil {
		return err
	}
	cents, err := strconv.ParseInt(r.PostFormValue("cents"), 10, 64)
	if err != nil || cents < 0 {
		return fmt.Errorf("%w: cents must be a whole number, 0 or more", errBadForm)
	}
	if err := s.setPrice(r.Context(), key, cents); err != nil {
		return err
	}
	http.Redirect(w, r, r.URL.Path, http.StatusSeeOther)
	return nil
}

func (s *shop) postTitle(w http.ResponseWriter, r *http.Request) error {
	title := r.PostFormValue("title")
	if !utf8.ValidString(title) || !validTitle.MatchString(title) {
		return fmt.Errorf("%w: title must be one line of 1 to 100 characters", errBadForm)
	}
	if err := s.rename(r.Context(), r.PathValue("tenant"), title); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func keyOf(r *http.Request) (productKey, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return productKey{}, tiered.ErrNotFound
	}
	return productKey{r.PathValue("tenant"), id}, nil
}

// route checks the tenant's name, and turns a handler's error into a status.
type route func(http.ResponseWriter, *http.Request) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !validTenant.MatchString(r.PathValue("tenant")) {
		http.NotFound(w, r)
		return
	}
	switch err := serve(w, r); {
	case err == nil:
	case errors.Is(err, tiered.ErrNotFound):
		http.NotFound(w, r)
	case errors.Is(err, errBadForm):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, gorm.ErrDuplicatedKey):
		http.Error(w, "another seller has that title", http.StatusConflict)
	case errors.Is(err, tiered.ErrOverloaded):
		http.Error(w, "the shop is busy", http.StatusServiceUnavailable)
	default:
		log.Printf("%s: %v", r.Pattern, err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}
