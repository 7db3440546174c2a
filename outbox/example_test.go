package outbox_test

import (
	"fmt"

	"github.com/tiercache/tiercache/outbox"
)

func ExampleWatch() {
	watches := []outbox.Watch{
		{Table: "users", Cache: "users", Key: []string{"tenant_id", "id"}},        // A struct key.
		{Table: "users", Cache: "by-email", KeyExpr: []string{"lower({email})"}},  // A second cache.
		{Table: "orders", Cache: "order-lists", Tags: []string{"user:{user_id}"}}, // Lists, by their tag.
	}
	statements, err := outbox.InstallSQL(outbox.Config{Dialect: outbox.Postgres}, watches...)
	fmt.Println(len(statements) > 0, err)
	// Output: true <nil>
}
