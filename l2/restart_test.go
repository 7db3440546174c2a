package l2_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
)

// subscriberConn calls a function after it has sent a SUBSCRIBE.
type subscriberConn struct {
	net.Conn
	subscribed func()
}

func (c subscriberConn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	if bytes.Contains(b, []byte("subscribe")) {
		c.subscribed()
	}
	return n, err
}

// go-redis subscribes again before it reports that a subscription's connection broke. The
// restarted server must not pass for the old one meanwhile.
func TestClientsOwnResubscriptionVouchesForNoRestartedServer(t *testing.T) {
	w := newWorld(t)
	var restarting sync.RWMutex
	var restarted atomic.Bool
	stall, resume := context.WithCancel(patient(t))
	defer resume()
	client := redis.NewClient(&redis.Options{Addr: w.Addr(), Dialer: func(_ context.Context, network, addr string) (net.Conn, error) {
		restarting.RLock()
		defer restarting.RUnlock()
		conn, err := new(net.Dialer).DialContext(t.Context(), network, addr) // Some dialers ignore their context.
		if err != nil {
			return nil, err
		}
		return subscriberConn{conn, func() {
			if restarted.Load() {
				<-stall.Done()
			}
		}}, nil
	}})
	t.Cleanup(func() { _ = client.Close() })
	p := w.ready(client, l2.Config{}, cacheConfig{L1: l1.Config{Disabled: true}})
	wantEqual(t, "the first read", p.read(1), "v0 from loader")
	w.Snapshot()
	w.version.Add(1)
	must(t, p.Invalidate(t.Context(), 1))

	restarting.Lock()
	w.RestartFromSnapshot()
	restarted.Store(true)
	restarting.Unlock()
	redistest.Eventually(t, "a new subscription", func() bool {
		channels, _ := w.Do("pubsub", "channels").([]any)
		return len(channels) == 2
	})
	for range 10 { // The first few may use up the broken connections.
		if res, found := p.Peek(t.Context(), 1); found {
			t.Fatalf("Peek gave %q from the snapshot.", res.Value)
		}
	}
}
