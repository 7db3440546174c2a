package metricstest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
)

// NewStore returns a store that a busy machine cannot make time out. It ends with the test.
func NewStore(t *testing.T, options *redis.Options) *l2.Store {
	t.Helper()
	options.MaxRetries, options.DialerRetries = -1, 1
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() }) // The test may have killed the server.
	store, err := l2.New(client, l2.Config{Timeout: 5 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}
