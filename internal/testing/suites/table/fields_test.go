package table_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

func TestFieldsAsPeopleWriteThem(t *testing.T) {
	type (
		flag     bool
		stamps   struct{ CreatedAt time.Time }
		settings struct{ Theme string }
		Owner    struct{ OwnerID int }
		account  struct {
			stamps
			*Owner
			ID        uint
			Name      string `db:"order"`
			Nick, Bio *string
			Note      string
			HomeURL   sql.NullString
			Line1     string
			TagIDs    []int64
			Admin     flag
			Settings  *settings
			Raw       json.RawMessage
			Address   netip.Addr
			Password  string `db:"-"`
			private   int
		}
	)
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec(`CREATE TABLE accounts (id integer PRIMARY KEY, created_at timestamp, owner_id integer, `+w.pick(`"order"`, "`order`", `"order"`)+` text, nick text, bio text,
			note text, home_url text, line_1 text, tag_ids `+w.pick("bigint[]", "json", "text")+`, admin boolean, settings json, raw json, address text, password text)`,
			`INSERT INTO accounts VALUES (1, '2020-01-02 03:04:05', 4, 'Ann', 'A', NULL, NULL, 'u', 'l', `+w.pick("'{1,2}'", "'[1,2]'", "'[1,2]'")+
				`, true, '{"Theme": "dark"}', '[1]', '10.0.0.1', 'secret')`)
		db := w.open()
		accounts, lists := table.Row[uint, account](db, by("accounts", "id")), table.List[int, account](db, by("accounts", "owner_id"))
		w.start(db)
		wanted := account{
			stamps: stamps{time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)}, Owner: &Owner{4}, ID: 1, Name: "Ann", Nick: new("A"), HomeURL: sql.NullString{String: "u", Valid: true},
			Line1: "l", TagIDs: []int64{1, 2}, Admin: true, Settings: &settings{"dark"}, Raw: json.RawMessage("[1]"), Address: netip.MustParseAddr("10.0.0.1"), private: 0,
		}
		want(t, accounts, 1, wanted)
		found, err := lists.GetMany(t.Context(), []int{3, 4})
		must(t, err)
		want(t, accounts, 1, found[4][0])

		w.write(db, "UPDATE accounts SET address = 'confidential'")
		if _, err := accounts.Get(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "field Address") || strings.Contains(err.Error(), "confidential") {
			t.Errorf("The error is %v, want one that names the field and not the value.", err)
		}
	})
}

func TestRowThatIsNoJSONFailsNoOtherKey(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE notes (id integer PRIMARY KEY, labels text)", `INSERT INTO notes VALUES (1, '["a"]'), (2, '')`)
		db := w.open()
		notes := table.Row[int, struct{ Labels []string }](db, by("notes", "id"))
		w.start(db)
		if found, err := notes.GetMany(t.Context(), []int{1, 2}); len(found[1].Labels) != 1 || !errors.Is(err, tiered.ErrInvalidKey) {
			t.Errorf("GetMany = %v, %v; want the first row, and an error for the second.", found, err)
		}
		if w.dialect != outbox.Postgres {
			counts := table.Count[string](db, by("notes", "labels[]"))
			w.start(db)
			want(t, counts, "a", 1)
		}
	})
}

type commaList []string

func (l *commaList) Scan(src any) error {
	*l = strings.Split(fmt.Sprint(src), ",")
	return nil
}

func TestSQLiteColumnThatNoKeyCouldFindIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sqlite)
	w.exec("CREATE TABLE notes (id uuid, labels text)", "INSERT INTO notes VALUES (randomblob(16), 'bug,vip')")
	db := w.open()
	table.Count[[16]byte](db, by("notes", "id"))
	table.List[string, struct{ Labels commaList }](db, by("notes", "labels"))
	err := db.Start(t.Context())
	wantLine(t, err, `"id"`, "blobs")
	wantLine(t, err, `"labels"`, "form of its own")
}

func TestChangedJSONTagMakesAnotherCache(t *testing.T) {
	type (
		before struct {
			Meta []struct {
				Size int `json:"sise"`
			}
		}
		after struct {
			Meta []struct {
				Size int `json:"size"`
			}
		}
	)
	t.Parallel()
	db := newWorld(t, sqlite).open()
	if name := table.Row[int, before](db, by("notes", "id")).Stats().Name; name == table.Row[int, after](db, by("notes", "id")).Stats().Name {
		t.Errorf("Both have the name %s.", name)
	}
}
