package limiter

import (
	"fmt"
	"iter"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/base/check"
)

// trustedProxies are the peers that may say whose request they forward.
type trustedProxies struct {
	networks []netip.Prefix
	unix     bool
}

// parseProxies reads MiddlewareConfig.TrustedProxies, and notes each bad entry in f.
func parseProxies(f *check.Fields, entries []string) trustedProxies {
	var proxies trustedProxies
	for i, entry := range entries {
		entry = strings.TrimSpace(entry)
		if entry == "unix" {
			proxies.unix = true
			continue
		}
		network, ok := parseNetwork(entry)
		check.Require(f, ok, fmt.Sprintf("TrustedProxies[%d]", i), strconv.Quote(entry), `an IP address, a CIDR network or "unix"`)
		if ok {
			proxies.networks = append(proxies.networks, network)
		}
	}
	return proxies
}

// parseNetwork reads a CIDR network, or an address as the network of that one host.
func parseNetwork(text string) (netip.Prefix, bool) {
	if !strings.Contains(text, "/") {
		addr := parseHost(text)
		return netip.PrefixFrom(addr, addr.BitLen()), addr.IsValid()
	}
	network, err := netip.ParsePrefix(text)
	if network.Addr().Is4In6() {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network, err == nil && network.IsValid()
}

// parseHost reads an IP address, with or without brackets and a port, and drops
// what netip.Prefix would not match: a zone, and the IPv6 mapping of IPv4. It
// returns the zero Addr for anything else.
func parseHost(text string) netip.Addr {
	if host, _, err := net.SplitHostPort(text); err == nil {
		text = host
	} else if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	addr, _ := netip.ParseAddr(text)
	return addr.WithZone("").Unmap()
}

// origin returns the address that a request came from, or the zero Addr if it has none.
func (p trustedProxies) origin(r *http.Request) netip.Addr {
	var peer netip.Addr
	trusted := p.unix
	// A Unix peer chooses its own name, and could make it look like an IP address.
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); !unix {
		peer = parseHost(r.RemoteAddr)
		trusted = p.contains(peer)
	}
	if !trusted {
		return peer
	}
	// Each proxy appends the address of its own peer. So the list can be believed
	// from its end back to the first address that is not trusted. That is the
	// client, who may have made up everything before it. If an entry cannot be
	// read, the proxy that reported it counts as the client.
	for hop := range hopsBackward(r.Header.Values("X-Forwarded-For")) {
		addr := parseHost(hop)
		if !addr.IsValid() {
			break
		}
		peer = addr
		if !p.contains(peer) {
			break
		}
	}
	return peer
}

func (p trustedProxies) contains(addr netip.Addr) bool {
	return slices.ContainsFunc(p.networks, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// hopsBackward yields a list header's elements from the last. It does not split
// the lines, whose beginning a client can make as long as it likes.
func hopsBackward(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range slices.Backward(lines) {
			for line != "" {
				comma := strings.LastIndexByte(line, ',')
				if hop := strings.Trim(line[comma+1:], " \t"); hop != "" && !yield(hop) {
					return
				}
				line = line[:max(comma, 0)]
			}
		}
	}
}
