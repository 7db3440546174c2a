package table_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

type post struct {
	ID       int64
	Slug     string
	AuthorID int64
}

func (w *world) createPosts() {
	w.t.Helper()
	w.exec("CREATE TABLE posts (id bigint PRIMARY KEY, slug varchar(50) NOT NULL UNIQUE, author_id integer NOT NULL, score integer NOT NULL DEFAULT 0, views integer NOT NULL DEFAULT 0)",
		"INSERT INTO posts (id, slug, author_id) VALUES (1, 'one', 7), (2, 'two', 7), (3, 'three', 8)")
}

func ids(q table.Query) table.Query {
	q.Columns = []string{"id"}
	return q
}

func TestRowThatChangesItsKeyOrItsListIsRightInBothPlaces(t *testing.T) {
	onEach(t, allEngines, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		byID, bySlug := table.Row[int64, *post](db, by("posts", "id")), table.Row[string, post](db, by("posts", "slug"))
		byAuthor, counts := table.List[int64, post](db, by("posts", "author_id")), table.Count[int64](db, by("posts", "author_id"))
		page := table.Derive(db, "page", func(ctx context.Context, slug string) (string, error) {
			p, err := bySlug.Get(ctx, slug)
			if err != nil {
				return "", err
			}
			n, err := counts.Get(ctx, p.AuthorID)
			return fmt.Sprint(p.ID, " of ", n), err
		})
		w.start(db)
		one, two := post{1, "one", 7}, post{2, "two", 7}
		want(t, byID, 1, &one)
		want(t, byAuthor, 7, []post{one, two})
		want(t, byAuthor, 9, []post{})
		want(t, counts, 9, 0)
		want(t, page, "two", "2 of 2")
		wantNone(t, page, "first")
		hold(t, bySlug, "one", "first")
		hold(t, byAuthor, 7, 9)
		hold(t, counts, 7, 9)
		hold(t, page, "two", "first")

		w.write(db, "UPDATE posts SET slug = 'first', author_id = 9 WHERE id = 1")
		one = post{1, "first", 9}
		want(t, byID, 1, &one)
		want(t, bySlug, "first", one)
		wantNone(t, bySlug, "one")
		want(t, byAuthor, 7, []post{two})
		want(t, byAuthor, 9, []post{one})
		want(t, page, "two", "2 of 1")
		want(t, page, "first", "1 of 1")

		w.write(db, "DELETE FROM posts")
		wantNone(t, byID, 1)
		want(t, byAuthor, 7, []post{})
		want(t, counts, 9, 0)
	})
}

func TestWhereAndOrderByFollowTheirColumnsAndNoOthers(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		q := ids(by("posts", "author_id"))
		q.Where, q.OrderBy, q.Limit = "posts.slug NOT LIKE 'x%?' OR length(slug) > 40", "score DESC", 1
		best := table.List[int, int](db, q)
		table.Row[int64, post](db, by("posts", "id"))
		table.Count[int](db, by("posts", "author_id"))
		w.start(db)
		want(t, best, 7, []int{2})
		hold(t, best, 7)
		w.write(db, "UPDATE posts SET score = 5 WHERE id = 1")
		want(t, best, 7, []int{1})
		w.write(db, "UPDATE posts SET slug = 'x?' WHERE id = 1")
		want(t, best, 7, []int{2})

		var before, after int
		must(t, w.sql.QueryRow("SELECT count(*) FROM tiercache_outbox").Scan(&before))
		w.exec("UPDATE posts SET views = views + 1")
		must(t, w.sql.QueryRow("SELECT count(*) FROM tiercache_outbox").Scan(&after))
		if after > before {
			t.Errorf("A column that nothing reads has added %d rows to the outbox.", after-before)
		}
	})
}

func TestLargeBatchesGiveEachKeyItsOwnRowsInOrder(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		const posts, authors = 2100, 70
		var rows []string
		var keys []int64
		for id := range int64(posts) {
			rows, keys = append(rows, fmt.Sprintf("(%d, 's%[1]d', %d, %d)", id, id%authors, -id)), append(keys, id)
		}
		w.exec("DELETE FROM posts", "CREATE INDEX by_author ON posts (author_id)", "INSERT INTO posts (id, slug, author_id, score) VALUES "+strings.Join(rows, ", "))
		db := w.open()
		q := ids(by("posts", "author_id"))
		q.OrderBy = "score"
		byID, lists, counts := table.Row[int64, post](db, by("posts", "id")), table.List[int64, int64](db, q), table.Count[int64](db, by("posts", "author_id"))
		w.start(db)

		found, err := byID.GetMany(t.Context(), keys[:600])
		must(t, err)
		for _, id := range keys[:600] {
			if found[id] != (post{id, fmt.Sprint("s", id), id % authors}) {
				t.Fatalf("Post %d is %v.", id, found[id])
			}
		}
		listed, err := lists.GetMany(t.Context(), keys[:authors+1])
		must(t, err)
		counted, err := counts.GetMany(t.Context(), keys[:authors+1])
		must(t, err)
		for author := range int64(authors + 1) {
			wanted := []int64{}
			for id := posts - authors + author; id >= 0 && author < authors; id -= authors {
				wanted = append(wanted, id)
			}
			if n, ok := counted[author]; fmt.Sprint(listed[author]) != fmt.Sprint(wanted) || !ok || int(n) != len(wanted) {
				t.Fatalf("Author %d has %d posts: %v.", author, n, listed[author])
			}
		}
	})
}

func TestListOverItsBoundFailsAlone(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		q := ids(by("posts", "author_id"))
		q.MaxRows = 1
		lists := table.List[int, int](db, q)
		w.start(db)
		found, err := lists.GetMany(t.Context(), []int{7, 8, 9})
		var batch *tiered.BatchError[int]
		if !errors.As(err, &batch) || len(batch.Failed) != 1 || !errors.Is(batch.Failed[7], table.ErrTooLong) || fmt.Sprint(found) != "map[8:[3] 9:[]]" {
			t.Errorf("GetMany = %v, %v; want ErrTooLong for 7 alone.", found, err)
		}
		w.write(db, "DELETE FROM posts WHERE id = 1")
		want(t, lists, 7, []int{2})
	})
}

func TestArrayMatchesEachOfItsElements(t *testing.T) {
	type tagged struct {
		ID   int
		Tags []string
	}
	onEach(t, engines, func(t *testing.T, w *world) {
		array := func(elements string) string {
			return w.pick("'{"+elements+"}'", "'["+elements+"]'", "'["+elements+"]'")
		}
		w.exec("CREATE TABLE notes (id integer PRIMARY KEY, tags "+w.pick("varchar(9)[]", "json", "text")+", readers "+w.pick("integer[]", "json", "text")+")",
			"INSERT INTO notes VALUES (1, "+array(`"go", "go", "a:é"`)+", "+array("5, 6")+"), (2, "+array(`"Go"`)+", NULL), (3, NULL, "+array("")+")")
		db := w.open()
		folded := by("notes", "tags")
		folded.Fold = true
		lists, counts, anyCase := table.List[string, tagged](db, by("notes", "tags")), table.Count[string](db, by("notes", "tags")), table.Count[string](db, folded)
		readers := table.Count[int64](db, by("notes", "readers[]"))
		w.start(db)
		want(t, lists, "a:é", []tagged{{1, []string{"go", "go", "a:é"}}})
		want(t, counts, "go", 1)
		want(t, counts, "go ", 0)
		want(t, anyCase, "GO", 2)
		want(t, readers, 5, 1)
		want(t, readers, 1<<40, 0)
		hold(t, lists, "a:é", "new")
		hold(t, counts, "go")
		hold(t, anyCase, "GO")
		hold(t, readers, 5, 7)
		w.write(db, "UPDATE notes SET tags = "+array(`"new"`)+", readers = "+array("7")+" WHERE id = 1")
		want(t, lists, "a:é", []tagged{})
		want(t, lists, "new", []tagged{{1, []string{"new"}}})
		want(t, counts, "go", 0)
		want(t, anyCase, "GO", 1)
		want(t, readers, 5, 0)
		want(t, readers, 7, 1)
	})
}

func TestBatchRunsTheUsersOwnQuery(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		q := table.Query{Name: "scores", Table: "posts", By: []string{"author_id"}, Columns: []string{"score"}}
		scores := table.Batch(db, q, func(ctx context.Context, conn table.Querier, authors []int) (map[int]int, error) {
			sums := map[int]int{}
			for _, author := range authors {
				var sum int
				if err := conn.QueryRowContext(ctx, "SELECT coalesce(sum(score), 0) FROM posts WHERE author_id = "+w.pick("$1", "?", "?"), author).Scan(&sum); err != nil {
					return nil, err
				}
				sums[author] = sum
			}
			return sums, nil
		})
		w.start(db)
		hold(t, scores, 7)
		w.write(db, "UPDATE posts SET score = 4")
		want(t, scores, 7, 8)
	})
}

func TestFilterTurnsAwayUnknownKeysAndLearnsOfInserts(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		q := by("posts", "id")
		q.Filter = true
		byID := table.Row[int64, post](db, q)
		w.start(db)
		unknown := int64(100)
		redistest.Eventually(t, "the filter to reject a key", func() bool {
			unknown++
			wantNone(t, byID, unknown)
			return byID.Stats().Reads.Filtered > 0
		})
		want(t, byID, 3, post{3, "three", 8})
		w.write(db, "INSERT INTO posts (id, slug, author_id) VALUES (4, 'four', 8)")
		want(t, byID, 4, post{4, "four", 8})
	})
}
