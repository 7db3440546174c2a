package prices_test

import (
	"testing"

	"github.com/tiercache/tiercache/cachetest"
	"github.com/tiercache/tiercache/examples/prices"
	"github.com/tiercache/tiercache/l2"
)

func TestOutageLosesNoWrite(t *testing.T) {
	redis, db := cachetest.StartRedis(t), openDB(t)
	start := func() (*prices.Prices, *l2.Store) {
		store := redis.Store(l2.Config{})
		p, err := prices.Open(db, store, nil)
		check(t, err)
		t.Cleanup(func() { p.Close() })
		return p, store
	}
	writer, a := start()
	reader, b := start()
	check(t, writer.Put(t.Context(), "tea", 350))
	cachetest.Settle(t, a, b)
	wantPrice(t, reader, "tea", 350)

	redis.Freeze()
	check(t, writer.Put(t.Context(), "tea", 400))
	wantPrice(t, writer, "tea", 400)
	redis.Thaw()

	cachetest.CheckAgreement(t, a, b)
	wantPrice(t, reader, "tea", 400)
}
