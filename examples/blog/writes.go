package main

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// handleWrites has plain SQL, and nothing about caches.
func (b *blog) handleWrites(mux *http.ServeMux) {
	mux.Handle("PUT /users/{id}", b.write(`INSERT INTO users (id, email, name, bio) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET email = excluded.email, name = excluded.name, bio = excluded.bio`, "id", "email", "name", "bio"))
	mux.Handle("DELETE /users/{id}", b.write("DELETE FROM users WHERE id = $1", "id"))
	mux.Handle("PUT /articles/{id}", b.write(`INSERT INTO articles (id, slug, author_id, title, body, tags, published_at) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (id) DO UPDATE SET slug = excluded.slug, author_id = excluded.author_id, title = excluded.title, body = excluded.body, tags = excluded.tags`,
		"id", "slug", "author_id", "title", "body", "tags", "now"))
	mux.Handle("DELETE /articles/{id}", b.write("DELETE FROM articles WHERE id = $1", "id"))
	mux.Handle("PUT /comments/{id}", b.write(`INSERT INTO comments (id, article_id, author_id, body, written_at) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (id) DO UPDATE SET body = excluded.body`, "id", "article_id", "author_id", "body", "now"))
	mux.Handle("DELETE /comments/{id}", b.write("DELETE FROM comments WHERE id = $1", "id"))
	mux.Handle("PUT /users/{id}/favourites/{article_id}", b.write("INSERT INTO favourites (user_id, article_id) VALUES ($1, $2) ON CONFLICT DO NOTHING", "id", "article_id"))
	mux.Handle("DELETE /users/{id}/favourites/{article_id}", b.write("DELETE FROM favourites WHERE user_id = $1 AND article_id = $2", "id", "article_id"))
	mux.Handle("PUT /users/{id}/follows/{author_id}", b.write("INSERT INTO follows (reader_id, author_id) VALUES ($1, $2) ON CONFLICT DO NOTHING", "id", "author_id"))
	mux.Handle("DELETE /users/{id}/follows/{author_id}", b.write("DELETE FROM follows WHERE reader_id = $1 AND author_id = $2", "id", "author_id"))
}

// write returns a handler that runs one statement, whose arguments have these names in the path or the form.
func (b *blog) write(statement string, names ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		args := make([]any, len(names))
		for i, name := range names {
			var err error
			if args[i], err = b.argument(r, name); err != nil {
				http.Error(w, name+" is not valid", http.StatusBadRequest)
				return
			}
		}
		if _, err := b.sql.ExecContext(r.Context(), statement, args...); err == nil {
			w.WriteHeader(http.StatusNoContent)
		} else if strings.Contains(err.Error(), "constraint") {
			http.Error(w, "that is taken, or refers to something that does not exist", http.StatusConflict)
		} else {
			fail(w, err)
		}
	}
}

func (b *blog) argument(r *http.Request, name string) (any, error) {
	text := r.PathValue(name)
	if text == "" {
		text = r.FormValue(name)
	}
	switch {
	case name == "now":
		return time.Now().UnixMilli(), nil
	case strings.HasSuffix(name, "id"):
		return strconv.ParseInt(text, 10, 64)
	case name == "tags" && b.isSQLite:
		list, err := json.Marshal(strings.Fields(text))
		return string(list), err
	case name == "tags":
		return strings.Fields(text), nil
	}
	return text, nil
}
