CREATE TABLE users (
	id           bigint PRIMARY KEY,
	email        text NOT NULL,
	name         text NOT NULL,
	last_seen_at timestamptz
);
CREATE UNIQUE INDEX ON users (lower(email));

CREATE TABLE posts (
	id           bigint PRIMARY KEY,
	author_id    bigint NOT NULL REFERENCES users,
	title        text NOT NULL,
	body         text NOT NULL DEFAULT '',
	published_at timestamptz -- NULL in a draft.
);
CREATE INDEX ON posts (author_id, published_at, id);

CREATE TABLE follows (
	reader_id bigint REFERENCES users,
	author_id bigint REFERENCES users,
	PRIMARY KEY (reader_id, author_id)
);
CREATE INDEX ON follows (author_id);

CREATE TABLE tips (
	id      bigint PRIMARY KEY,
	post_id bigint NOT NULL REFERENCES posts,
	cents   bigint NOT NULL
);
CREATE INDEX ON tips (post_id);
