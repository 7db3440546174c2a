package main

import (
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

type caches struct {
	users           *tiered.Cache[int64, user]
	byEmail, byName *tiered.Cache[string, user]
	articles        *tiered.Cache[string, article]
	byTag           *tiered.Cache[string, []teaser]
	byAuthor, feeds *tiered.Cache[int64, []teaser]
	comments        *tiered.Cache[int64, []comment]
	favourites      *tiered.Cache[int64, int64]
	follows         *tiered.Cache[int64, []int64]
	pages           *tiered.Cache[string, string]
}

func (c *caches) declare(db *table.DB) {
	const published = "published_at IS NOT NULL"
	c.users = table.Row[int64, user](db, table.Query{Table: "users", By: []string{"id"}})
	c.byEmail = table.Row[string, user](db, table.Query{Table: "users", By: []string{"email"}, Fold: true})
	c.byName = table.Row[string, user](db, table.Query{Table: "users", By: []string{"name"}})
	c.articles = table.Row[string, article](db, table.Query{Table: "articles", By: []string{"slug"}, Where: published})
	c.byTag = table.List[string, teaser](db, table.Query{Table: "articles", By: []string{"tags"}, Where: published, OrderBy: "published_at DESC", Limit: listLen})
	c.byAuthor = table.List[int64, teaser](db, table.Query{Table: "articles", By: []string{"author_id"}, Where: published, OrderBy: "published_at DESC", Limit: listLen})
	c.comments = table.List[int64, comment](db, table.Query{Table: "comments", By: []string{"article_id"}, OrderBy: "written_at DESC", Limit: listLen})
	c.favourites = table.Count[int64](db, table.Query{Table: "favourites", By: []string{"article_id"}})
	c.follows = table.List[int64, int64](db, table.Query{Table: "follows", By: []string{"reader_id"}, Columns: []string{"author_id"}})
	c.feeds = table.Derive(db, "feeds", c.buildFeed)
	c.pages = table.Derive(db, "pages", c.buildPage)
}
