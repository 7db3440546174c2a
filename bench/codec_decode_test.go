package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	goccy "github.com/goccy/go-json"
	"github.com/google/uuid"

	"github.com/tiercache/tiercache/internal/value"
)

type account struct {
	ID               uuid.UUID
	Email, Name      string
	Active           bool
	Created, Updated time.Time
	Deleted          *time.Time
}

func newAccount(n int) account {
	at := time.Unix(1_700_000_000+int64(n), 123_456_000).UTC()
	return account{uuid.NewMD5(uuid.Nil, []byte{byte(n)}), fmt.Sprintf("user%d@example.com", n), "Ada Lovelace", true, at, at.Add(time.Hour), nil}
}

// BenchmarkDecode compares the default codec with the fastest JSON decoder that we know of.
func BenchmarkDecode(b *testing.B) {
	accounts, embedding, r := make([]account, 100), make([]float64, 768), rand.New(rand.NewPCG(1, 2))
	for i := range accounts {
		accounts[i] = newAccount(i)
	}
	for i := range embedding {
		embedding[i] = r.NormFloat64()
	}
	compareDecoders(b, "order", newOrder(42, 7))
	compareDecoders(b, "row", accounts[0])
	compareDecoders(b, "100 rows", accounts)
	compareDecoders(b, "768 floats", embedding)
}

func compareDecoders[V any](b *testing.B, name string, want V) {
	b.Helper()
	plan := value.PlanOf(reflect.TypeFor[V]())
	run := func(decoder string, decode func([]byte, any) error) func([]byte, error) {
		return func(data []byte, err error) {
			b.Run(name+"/"+decoder, func(b *testing.B) {
				b.ReportAllocs()
				var got, zero V
				for b.Loop() {
					got = zero
					if err == nil {
						err = decode(data, &got)
					}
				}
				if err != nil || !reflect.DeepEqual(got, want) {
					b.Fatalf("the value came back changed, with the error %v", err)
				}
				b.ReportMetric(float64(len(data)), "stored-bytes")
			})
		}
	}
	run("default", plan.Decode)(plan.Encode(nil, &want))
	run("goccy", goccy.Unmarshal)(json.Marshal(want))
}
