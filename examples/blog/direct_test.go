package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
)

// direct answers as the blog does, from the database alone and without package table.
type direct struct {
	db       *sql.DB
	isSQLite bool
	queries  atomic.Int64
}

// answer returns the body for a GET, or nothing if that is to be a 404.
func (d *direct) answer(ctx context.Context, path string) (string, error) {
	parts := append(strings.Split(path, "/"), "")
	key := parts[2]
	var value any
	var err error
	switch parts[1] + "/" + parts[3] {
	case "users/":
		value, err = d.user(ctx, "id = CAST($1 AS bigint)", key)
	case "emails/":
		value, err = d.user(ctx, "lower(email) = lower($1)", key)
	case "names/":
		value, err = d.user(ctx, "name = $1", key)
	case "articles/":
		value, err = d.article(ctx, key)
	case "users/articles":
		value, err = d.teasers(ctx, "author_id = CAST($1 AS bigint)", key)
	case "users/feed":
		value, err = d.teasers(ctx, "author_id IN (SELECT author_id FROM follows WHERE reader_id = CAST($1 AS bigint))", key)
	case "tags/":
		value, err = d.teasers(ctx, d.pick("$1 = ANY (tags)", "$1 IN (SELECT value FROM json_each(tags))"), key)
	case "pages/":
		value, err = d.page(ctx, key)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	if html, ok := value.(string); ok || err != nil {
		return html, err
	}
	text, err := json.Marshal(value)
	return string(text) + "\n", err
}

func (d *direct) pick(postgres, sqlite string) string {
	if d.isSQLite {
		return sqlite
	}
	return postgres
}

func (d *direct) each(ctx context.Context, query string, arg any, scan func(*sql.Rows) error) error {
	d.queries.Add(1)
	rows, err := d.db.QueryContext(ctx, query, arg)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (d *direct) user(ctx context.Context, where, key string) (u user, err error) {
	err = d.db.QueryRowContext(ctx, "SELECT id, email, name, bio FROM users WHERE "+where, key).Scan(&u.ID, &u.Email, &u.Name, &u.Bio)
	return u, err
}

func (d *direct) articles(ctx context.Context, where, key string) (list []article, err error) {
	query := fmt.Sprintf("SELECT id, author_id, slug, title, %s, published_at, body FROM articles WHERE published_at IS NOT NULL AND %s ORDER BY published_at DESC, id DESC LIMIT %d",
		d.pick("to_json(tags)", "tags"), where, listLen)
	err = d.each(ctx, query, key, func(rows *sql.Rows) error {
		var a article
		var tags []byte
		err := errors.Join(rows.Scan(&a.ID, &a.AuthorID, &a.Slug, &a.Title, &tags, &a.PublishedAt, &a.Body), json.Unmarshal(tags, &a.Tags))
		list = append(list, a)
		return err
	})
	return list, err
}

func (d *direct) article(ctx context.Context, slug string) (article, error) {
	list, err := d.articles(ctx, "slug = $1", slug)
	if err != nil {
		return article{}, err
	}
	if len(list) == 0 {
		return article{}, sql.ErrNoRows
	}
	return list[0], nil
}

func (d *direct) teasers(ctx context.Context, where, key string) ([]teaser, error) {
	list, err := d.articles(ctx, where, key)
	teasers := []teaser{}
	for _, a := range list {
		teasers = append(teasers, a.teaser)
	}
	return teasers, err
}

// page takes three queries.
func (d *direct) page(ctx context.Context, slug string) (html string, err error) {
	p := page{Users: map[int64]user{}}
	if p.Article, err = d.article(ctx, slug); err != nil {
		return "", err
	}
	const about = "SELECT name, bio, (SELECT count(*) FROM favourites WHERE article_id = a.id) FROM articles a JOIN users u ON u.id = author_id WHERE a.id = $1"
	err = d.each(ctx, about, p.Article.ID, func(rows *sql.Rows) error {
		var u user
		err := rows.Scan(&u.Name, &u.Bio, &p.Favourites)
		p.Users[p.Article.AuthorID] = u
		return err
	})
	if err != nil {
		return "", err
	}
	comments := fmt.Sprint("SELECT author_id, body, name, bio FROM comments c JOIN users u ON u.id = author_id WHERE article_id = $1 ORDER BY written_at DESC, c.id DESC LIMIT ", listLen)
	err = d.each(ctx, comments, p.Article.ID, func(rows *sql.Rows) error {
		var c comment
		var u user
		err := rows.Scan(&c.AuthorID, &c.Body, &u.Name, &u.Bio)
		p.Comments, p.Users[c.AuthorID] = append(p.Comments, c), u
		return err
	})
	if err != nil {
		return "", err
	}
	return p.render()
}
