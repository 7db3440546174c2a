package guide

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tiercache/tiercache/table"
)

// User leaves out last_seen_at, so that writes to it evict nothing.
type User struct {
	ID          int64
	Email, Name string
}

// Post has the form of sqlc's models for pgx.
type Post struct {
	ID          int64              `json:"id"`
	AuthorID    int64              `json:"author_id"`
	Title       string             `json:"title"`
	Body        string             `json:"body"`
	PublishedAt pgtype.Timestamptz `json:"published_at"`
}

// Teaser is what a list shows of a post.
type Teaser struct {
	ID          int64
	Title       string
	PublishedAt time.Time
}

func (s *Service) declare(db *table.DB) {
	s.users = table.Row[int64, User](db, table.Query{Table: "users", By: []string{"id"}})
	s.byEmail = table.Row[string, User](db, table.Query{Table: "users", By: []string{"email"}, Fold: true})

	s.posts = table.Row[int64, Post](db, table.Query{Table: "posts", By: []string{"id"}})

	s.latest = table.List[int64, Teaser](db, table.Query{
		Table: "posts", By: []string{"author_id"},
		Where: "published_at IS NOT NULL", OrderBy: "published_at DESC", Limit: 20,
	})
	s.following = table.List[int64, int64](db, table.Query{
		Table: "follows", By: []string{"reader_id"}, Columns: []string{"author_id"},
	})
	s.followers = table.Count[int64](db, table.Query{Table: "follows", By: []string{"author_id"}})

	s.feeds = table.Derive(db, "feeds", s.buildFeed)

	s.tips = table.Batch(db, table.Query{Name: "tips", Table: "tips", By: []string{"post_id"}}, sumTips)
}

func (s *Service) buildFeed(ctx context.Context, reader int64) ([]Teaser, error) {
	authors, err := s.following.Get(ctx, reader)
	if err != nil {
		return nil, err
	}
	lists, err := s.latest.GetMany(ctx, authors)
	if err != nil {
		return nil, err
	}
	var feed []Teaser
	for _, list := range lists {
		feed = append(feed, list...)
	}
	slices.SortFunc(feed, func(a, b Teaser) int {
		return cmp.Or(b.PublishedAt.Compare(a.PublishedAt), cmp.Compare(a.ID, b.ID))
	})
	return feed[:min(len(feed), 20)], nil
}

func sumTips(ctx context.Context, conn table.Querier, posts []int64) (map[int64]int64, error) {
	rows, err := conn.QueryContext(ctx, "SELECT post_id, sum(cents) FROM tips WHERE post_id = ANY($1) GROUP BY post_id", posts)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	sums := map[int64]int64{}
	for rows.Next() {
		var post, cents int64
		if err := rows.Scan(&post, &cents); err != nil {
			return nil, err
		}
		sums[post] = cents
	}
	return sums, rows.Err()
}
