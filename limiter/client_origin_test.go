package limiter

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/base/check"
)

func originOf(t *testing.T, trusted []string, peer string, forwarded ...string) netip.Addr {
	t.Helper()
	var f check.Fields
	proxies := parseProxies(&f, trusted)
	if err := f.Err("MiddlewareConfig"); err != nil {
		t.Fatal(err)
	}
	return proxies.origin(&http.Request{RemoteAddr: peer, Header: http.Header{"X-Forwarded-For": forwarded}})
}

func TestOriginIsTheLastHopThatIsNotTrusted(t *testing.T) {
	trusted := []string{"10.1.2.3/8", " 192.0.2.1 ", "[2001:db8:f::1]", "::ffff:172.16.0.0/108", "fe80::1%eth0", "unix"}
	for _, tc := range []struct{ name, peer, lines, want string }{
		{"stranger", "192.0.2.2:1", "198.51.100.1", "192.0.2.2"},
		{"neighbour of a proxy", "[2001:db8:f::2]:1", "198.51.100.1", "2001:db8:f::2"},
		{"peer with no address", "pipe", "198.51.100.1", "invalid IP"},
		{"no header", "10.0.0.1:1", "", "10.0.0.1"},
		{"proxy by address", "192.0.2.1:1", "198.51.100.1", "198.51.100.1"},
		{"IPv6 proxy", "[2001:db8:f::1]:1", "198.51.100.1", "198.51.100.1"},
		{"mapped peer", "[::ffff:10.0.0.1]:1", "198.51.100.1", "198.51.100.1"},
		{"mapped network", "172.31.0.1:1", "198.51.100.1", "198.51.100.1"},
		{"outside a mapped network", "172.32.0.1:1", "198.51.100.1", "172.32.0.1"},
		{"zoned peer", "[fe80::1%eth0]:1", "198.51.100.1", "198.51.100.1"},
		{"forged beginning", "10.0.0.1:1", "203.0.113.9, 10.0.0.9, 198.51.100.1, 10.0.0.2", "198.51.100.1"},
		{"several lines", "10.0.0.1:1", "203.0.113.9\n198.51.100.1,10.0.0.3\n10.0.0.2", "198.51.100.1"},
		{"ports", "10.0.0.1:1", "198.51.100.1:4711, 10.0.0.2:80", "198.51.100.1"},
		{"brackets and a port", "10.0.0.1:1", "[2001:db8::7]:4711", "2001:db8::7"},
		{"brackets alone", "10.0.0.1:1", "[2001:DB8::7]", "2001:db8::7"},
		{"bare IPv6", "10.0.0.1:1", "2001:db8::7:80", "2001:db8::7:80"},
		{"empty elements", "10.0.0.1:1", ",198.51.100.1 ,\t,\n", "198.51.100.1"},
		{"only proxies", "10.0.0.1:1", "10.0.0.3, 10.0.0.2", "10.0.0.3"},
		{"unreadable hop", "10.0.0.1:1", "203.0.113.9, unknown, 10.0.0.2", "10.0.0.2"},
	} {
		if got := originOf(t, trusted, tc.peer, strings.Split(tc.lines, "\n")...); got.String() != tc.want {
			t.Errorf("%s: origin = %v, want %s", tc.name, got, tc.want)
		}
	}
}

func FuzzForwardedForCannotBeForged(f *testing.F) {
	for _, seed := range []string{
		"", ",", "[", "[]", "[]:", "unknown", "\x00\xff", `"198.51.100.7"`, "10.0.0.9", "1.2.3.4:5, 10.0.0.1",
		"[2001:db8::1]:443,[::1]", "fe80::1%eth0", "[fe80::1%a,b]", "::ffff:1.2.3.4", "010.0.0.1", "1.2.3.4\n\t5.6.7.8 ,",
	} {
		f.Add(seed)
	}
	trusted, client := []string{"10.0.0.0/8"}, netip.MustParseAddr("198.51.100.1")
	f.Fuzz(func(t *testing.T, forged string) {
		for how, got := range map[string]netip.Addr{
			"sent directly":        originOf(t, trusted, "198.51.100.1:1", forged),
			"extended by a proxy":  originOf(t, trusted, "10.0.0.1:1", forged+", 198.51.100.1, 10.0.0.2"),
			"before a proxy's own": originOf(t, trusted, "10.0.0.1:1", forged, "198.51.100.1"),
		} {
			if got != client {
				t.Errorf("%q %s: origin = %v, want %v", forged, how, got, client)
			}
		}
		got := originOf(t, trusted, "10.0.0.1:1", forged)
		if !got.IsValid() || got.Is4In6() || got.Zone() != "" {
			t.Errorf("%q from a proxy: origin = %v, want a plain address", forged, got)
		}
		if split := originOf(t, trusted, "10.0.0.1:1", strings.Split(forged, ",")...); split != got {
			t.Errorf("%q: origin = %v on one line, and %v on several", forged, got, split)
		}
	})
}

func FuzzTrustedProxyIsRefusedOrMatchesItself(f *testing.F) {
	for _, seed := range []string{
		"", "/", "unix", "10.1.2.3/8", "10.0.0.0/33", " 192.0.2.1:80", "[::1]", "fe80::1%eth0", "::ffff:10.0.0.0/104", "::ffff:10.0.0.0/8",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, entry string) {
		var fields check.Fields
		proxies := parseProxies(&fields, []string{entry})
		if fields.Err("MiddlewareConfig") != nil || proxies.unix {
			return
		}
		if peer := parseHost(proxies.networks[0].Addr().String()); !proxies.contains(peer) {
			t.Errorf("%q was accepted, but does not match the peer %v", entry, peer)
		}
	})
}
