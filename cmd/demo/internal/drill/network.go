package drill

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

// network is the way to Redis, for both subjects.
type network struct {
	delay atomic.Int64 // It is added to each round trip.
}

func (n *network) dial(ctx context.Context, kind, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, kind, addr)
	if err != nil {
		return nil, err
	}
	return slowConn{conn, n}, nil
}

type slowConn struct {
	net.Conn
	network *network
}

func (c slowConn) Write(request []byte) (int, error) {
	time.Sleep(time.Duration(c.network.delay.Load()))
	return c.Conn.Write(request)
}
