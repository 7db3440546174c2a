package main

import (
	"cmp"
	"context"
	"html/template"
	"slices"
	"strings"
)

// buildFeed returns the latest articles of the authors whom a reader follows.
func (c *caches) buildFeed(ctx context.Context, reader int64) ([]teaser, error) {
	authors, err := c.follows.Get(ctx, reader)
	if err != nil {
		return nil, err
	}
	lists, err := c.byAuthor.GetMany(ctx, authors)
	if err != nil {
		return nil, err
	}
	feed := []teaser{}
	for _, list := range lists {
		feed = append(feed, list...)
	}
	slices.SortFunc(feed, func(a, b teaser) int {
		return cmp.Or(cmp.Compare(b.PublishedAt, a.PublishedAt), cmp.Compare(b.ID, a.ID))
	})
	return feed[:min(len(feed), listLen)], nil
}

// page is all that an article's page shows.
type page struct {
	Article    article
	Comments   []comment
	Favourites int64
	Users      map[int64]user
}

func (c *caches) buildPage(ctx context.Context, slug string) (html string, err error) {
	var p page
	if p.Article, err = c.articles.Get(ctx, slug); err != nil {
		return "", err
	}
	if p.Comments, err = c.comments.Get(ctx, p.Article.ID); err != nil {
		return "", err
	}
	if p.Favourites, err = c.favourites.Get(ctx, p.Article.ID); err != nil {
		return "", err
	}
	if p.Users, err = c.users.GetMany(ctx, p.authors()); err != nil {
		return "", err
	}
	return p.render()
}

func (p page) authors() []int64 {
	ids := []int64{p.Article.AuthorID}
	for _, c := range p.Comments {
		ids = append(ids, c.AuthorID)
	}
	return ids
}

func (p page) render() (string, error) {
	var html strings.Builder
	err := pageTemplate.Execute(&html, p)
	return html.String(), err
}

var pageTemplate = template.Must(template.New("page").Parse(`<!doctype html>
<title>{{.Article.Title}}</title>
<h1>{{.Article.Title}}</h1>
{{with index .Users .Article.AuthorID}}<p>By {{.Name}}. {{.Bio}}</p>{{end}}
<p>{{.Article.Body}}</p>
<p>Favourites: {{.Favourites}}. Tags:{{range .Article.Tags}} <a href="/tags/{{.}}">{{.}}</a>{{end}}</p>
{{range .Comments}}<blockquote>{{(index $.Users .AuthorID).Name}}: {{.Body}}</blockquote>
{{end}}`))
