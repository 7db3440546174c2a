package table_test

import (
	"database/sql"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/table"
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
