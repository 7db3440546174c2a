package main

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
)

// Scripts depend on these names, so they are spelt out here.
func TestJSONKeepsItsFieldNames(t *testing.T) {
	_, orders, op := setUp(t)
	orders.load("1")
	ceiling := must(orders.store.Limiter("db", limiter.Config{Rate: 500}))
	redistest.Eventually(t, "the budget to have its member", func() bool { return ceiling.Stats().Fleet.Members == 1 })
	await, stop := op.start("watch", "--json", "--timeout=20s")
	defer stop()
	await(`"event":"listening"`)

	op.run("caches", "--json").want(0, `{"caches":[{"name":"orders"`)
	op.run("invalidate", "orders", "1", "2", "--json").want(0, `{"cache":"orders","keys":2,"entries":1}`)
	await(`"event":"key","cache":"orders","key":"1"}`)
	op.run("invalidate-tags", "orders", "sale", "--json").want(0, `{"cache":"orders","tags":1}`)
	await(`"event":"tag","cache":"orders","tag_hash":"`)
	op.run("clear", "orders", "--yes", "--json").want(0, `{"cache":"orders","cleared":true}`)
	await(`"event":"clear","cache":"orders"`)
	op.run("budget", "override", "db", "--rate=5", "--json").want(0, `{"budget":"db","previous":{},"override":{"rate":5}}`)
	op.run("budget", "reset", "db", "--json").want(0, `{"budget":"db","previous":{"rate":5},"override":{}}`)
}
