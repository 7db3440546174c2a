CREATE TABLE IF NOT EXISTS users (
	id        bigint PRIMARY KEY,
	email     text NOT NULL,
	name      text NOT NULL UNIQUE,
	bio       text NOT NULL DEFAULT '',
	last_seen bigint NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX IF NOT EXISTS users_by_email ON users (lower(email));

CREATE TABLE IF NOT EXISTS articles (
	id           bigint PRIMARY KEY,
	slug         text NOT NULL UNIQUE,
	author_id    bigint NOT NULL REFERENCES users ON DELETE CASCADE,
	title        text NOT NULL,
	body         text NOT NULL,
	tags         text[] NOT NULL, -- SQLite keeps these in JSON.
	published_at bigint           -- NULL in a draft.
);
CREATE INDEX IF NOT EXISTS articles_by_author ON articles (author_id, published_at, id);

CREATE TABLE IF NOT EXISTS comments (
	id         bigint PRIMARY KEY,
	article_id bigint NOT NULL REFERENCES articles ON DELETE CASCADE,
	author_id  bigint NOT NULL REFERENCES users ON DELETE CASCADE,
	body       text NOT NULL,
	written_at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS comments_by_article ON comments (article_id, written_at, id);

CREATE TABLE IF NOT EXISTS favourites (
	article_id bigint NOT NULL REFERENCES articles ON DELETE CASCADE,
	user_id    bigint NOT NULL REFERENCES users ON DELETE CASCADE,
	PRIMARY KEY (article_id, user_id)
);

CREATE TABLE IF NOT EXISTS follows (
	reader_id bigint NOT NULL REFERENCES users ON DELETE CASCADE,
	author_id bigint NOT NULL REFERENCES users ON DELETE CASCADE,
	PRIMARY KEY (reader_id, author_id)
);
