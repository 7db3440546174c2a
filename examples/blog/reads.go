package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"strconv"

	"github.com/tiercache/tiercache/tiered"
)

func (b *blog) handleReads(mux *http.ServeMux) {
	mux.Handle("GET /users/{key}", byID(b.users.Get))
	mux.Handle("GET /users/{key}/articles", byID(b.byAuthor.Get))
	mux.Handle("GET /users/{key}/feed", byID(b.feeds.Get))
	mux.Handle("GET /emails/{key}", byText(b.byEmail.Get))
	mux.Handle("GET /names/{key}", byText(b.byName.Get))
	mux.Handle("GET /articles/{key}", byText(b.articles.Get))
	mux.Handle("GET /tags/{key}", byText(b.byTag.Get))
	mux.HandleFunc("GET /pages/{key}", func(w http.ResponseWriter, r *http.Request) {
		html, err := b.pages.Get(r.Context(), r.PathValue("key"))
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, html)
	})
}

func byText[V any](get func(context.Context, string) (V, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := get(r.Context(), r.PathValue("key"))
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value)
	}
}

func byID[V any](get func(context.Context, int64) (V, error)) http.HandlerFunc {
	return byText(func(ctx context.Context, text string) (none V, err error) {
		id, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return none, tiered.ErrNotFound
		}
		return get(ctx, id)
	})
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
		log.Print(err)
	}
	http.Error(w, http.StatusText(status), status)
}
