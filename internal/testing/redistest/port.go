package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

const (
	loopback = "127.0.0.1"

	// These ports lie below the ephemeral ranges of Linux, macOS and Windows,
	// so the kernel gives none of them away while its server is down.
	firstPort = 20000
	portCount = 12000
)

// port is a TCP port on loopback.
type port int

func (p port) String() string { return strconv.Itoa(int(p)) }
func (p port) addr() string   { return net.JoinHostPort(loopback, p.String()) }

// reservePort returns a port that stays the test's even while nothing listens on it.
func reservePort(tb testing.TB) port {
	tb.Helper()
	var err error
	for range 100 {
		p := port(firstPort + rand.IntN(portCount))
		if err = p.reserve(tb); err == nil {
			return p
		}
	}
	tb.Fatalf("redistest: no free port: %v", err)
	return 0
}

// reserve binds the UDP port of the same number: a lock that every test binary
// on the machine sees, and that the kernel frees if this one dies.
func (p port) reserve(tb testing.TB) error {
	forking.RLock()
	defer forking.RUnlock()
	lock, err := net.ListenPacket("udp", p.addr())
	if err != nil {
		return err
	}
	probe, err := net.Listen("tcp", p.addr())
	if err != nil {
		_ = lock.Close()
		return err
	}
	tb.Cleanup(func() { _ = lock.Close() })
	return probe.Close()
}
