//go:build databases && linux

package gorm_test

import (
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

type (
	Address struct{ City string }
	Team    struct {
		gorm.Model
		Members []Member
	}
	Member struct {
		gorm.Model
		Email   string   `gorm:"column:mail;uniqueIndex:,where:deleted_at IS NULL"`
		Home    Address  `gorm:"embedded;embeddedPrefix:home_"`
		Roles   []string `gorm:"serializer:json"`
		Scratch string   `gorm:"-"`
		APIKey  string
		TeamID  uint
		Team    *Team
	}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestModelsReadAsGORMReadsThem(t *testing.T) {
	ctx, pool := t.Context(), dbtest.NewPostgres(t).Open(t)
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}))
	must(t, err)
	must(t, orm.AutoMigrate(&Team{}, &Member{}))
	must(t, orm.Create(&Team{Members: []Member{{Email: "ann@x", Home: Address{"Oslo"}, Roles: []string{"admin"}, APIKey: "k"}, {Email: "bob@x"}}}).Error)
	must(t, orm.Exec("UPDATE members SET api_key = NULL WHERE mail = 'bob@x'").Error)

	store, err := l2.New(redistest.Start(t).Client(), l2.Config{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer store.Close()
	open := func() *table.DB {
		db, err := table.Open(pool, store, table.Config{Dialect: outbox.Postgres})
		must(t, err)
		return db
	}
	ofTeam := table.Query{Table: "members", By: []string{"team_id"}}

	careless := open()
	table.List[uint, Member](careless, ofTeam)
	table.Count[uint](careless, ofTeam)
	if err := careless.Start(ctx); err == nil || !strings.Contains(err.Error(), "soft deletes") {
		t.Errorf("A count that would include deleted rows gives %v.", err)
	}
	must(t, careless.Close())

	db := open()
	defer db.Close()
	table.Row[uint, Team](db, table.Query{Table: "teams", By: []string{"id"}})
	byEmail, lists := table.Row[string, Member](db, table.Query{Table: "members", By: []string{"mail"}}), table.List[uint, Member](db, ofTeam)
	ofTeam.Where = "deleted_at IS NOT NULL"
	trash := table.List[uint, Member](db, ofTeam)
	must(t, db.Start(ctx))

	compare := func(c *tiered.Cache[uint, []Member], query *gorm.DB, count int) {
		t.Helper()
		wanted := []Member{}
		must(t, query.Order("id").Find(&wanted).Error)
		got, err := c.Get(ctx, 1)
		if err != nil || len(got) != count || !reflect.DeepEqual(got, wanted) {
			t.Errorf("The list is %+v, %v; want %d rows: %+v.", got, err, count, wanted)
		}
	}
	compare(lists, orm, 2)
	compare(trash, orm.Unscoped().Where(ofTeam.Where), 0)
	ann, err := byEmail.Get(ctx, "ann@x")
	must(t, err)

	must(t, orm.Delete(&ann).Error)
	must(t, db.Sync(ctx))
	compare(lists, orm, 1)
	compare(trash, orm.Unscoped().Where(ofTeam.Where), 1)
	if got, err := byEmail.Get(ctx, "ann@x"); !errors.Is(err, tiered.ErrNotFound) {
		t.Errorf("A deleted member reads as %+v, %v.", got, err)
	}
}
