package main

// listLen is how many of the latest articles or comments are shown.
const listLen = 20

type user struct {
	ID               int64
	Email, Name, Bio string
}

// teaser is what a list shows of an article. It has no body, so an edit of that leaves the lists cached.
type teaser struct {
	ID, AuthorID int64
	Slug, Title  string
	Tags         []string
	PublishedAt  int64
}

type article struct {
	teaser
	Body string
}

type comment struct {
	ID, AuthorID int64
	Body         string
}
