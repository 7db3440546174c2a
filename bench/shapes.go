package main

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"time"

	"github.com/google/uuid"
)

// account is a row with the types that a table usually has.
type account struct {
	Number           int64
	ID               uuid.UUID
	Email, Name      string
	Active           bool
	Rating           float32
	Created, Updated time.Time
	Deleted          *time.Time
}

func newAccount(id, _ int64) account {
	at, digits := time.Unix(1_700_000_000+id, 123_456_000).UTC(), strconv.FormatInt(id, 10)
	return account{
		Number: id, ID: uuid.NewMD5(uuid.Nil, []byte(digits)), Email: "user" + digits + "@example.com", Name: "Ada Lovelace",
		Active: true, Rating: float32(id%50) / 10, Created: at, Updated: at.Add(time.Hour),
	}
}

func deepEqual[V any](a, b V) bool { return reflect.DeepEqual(a, b) }

var accounts = shape[account]{
	name: "row with a UUID, times and a float32", weight: 200 + entryOverhead,
	row: newAccount, id: func(a account) int64 { return a.Number }, equal: deepEqual[account],
}

// listOf is a shape of n elements, of which the first tells the ID.
func listOf[E any](name string, n, weight int, element func(id int64, i int) E, id func(E) int64) shape[[]E] {
	return shape[[]E]{
		name: "list of " + formatCount(n) + " " + name, weight: n*weight + entryOverhead, equal: deepEqual[[]E],
		row: func(id, _ int64) []E {
			list := make([]E, n)
			for i := range list {
				list[i] = element(id, i)
			}
			return list
		},
		id: func(list []E) int64 {
			if len(list) != n {
				return -1
			}
			return id(list[0])
		},
	}
}

func accountLists(n int) shape[[]account] {
	return listOf("rows", n, 200, func(id int64, i int) account { return newAccount(id+int64(i), 0) }, accounts.id)
}

func embeddings(n int) shape[[]float64] {
	return listOf("floats", n, 10, func(id int64, i int) float64 {
		if i == 0 {
			return float64(id)
		}
		return rand.New(rand.NewPCG(uint64(id), uint64(i))).NormFloat64()
	}, func(f float64) int64 { return int64(f) })
}

// documents have only the types that JSON gives back.
var documents = shape[map[string]any]{
	name: "map[string]any", weight: 1500 + entryOverhead, equal: deepEqual[map[string]any],
	row: func(id, _ int64) map[string]any {
		return map[string]any{
			"id": float64(id), "email": fmt.Sprintf("user%d@example.com", id), "name": "Ada Lovelace", "active": true,
			"rating": 4.5, "plan": "business", "deleted": nil, "roles": []any{"admin", "billing", "support"},
			"address": map[string]any{"street": "12 Harbour Road", "city": "Rotterdam", "postcode": "3011"},
		}
	},
	id: func(m map[string]any) int64 {
		if id, ok := m["id"].(float64); ok {
			return int64(id)
		}
		return -1
	},
}
