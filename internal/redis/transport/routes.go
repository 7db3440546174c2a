package transport

import (
	"slices"
	"strconv"
	"strings"
)

// slotCount is the number of slots among which Redis Cluster divides its keys.
// In this package, "slot" means nothing else.
const slotCount = 16384

// slotOwners has the master of each slot, or nil where none is known.
type slotOwners [slotCount]*Node

// routes says which node owns which key. It does not change once published, and
// unlike go-redis's own routing it never waits for the network.
type routes struct {
	nodes  []*Node
	owners *slotOwners // Nil for a single master.
}

// owner returns the node for key, or nil if none is known.
func (r *routes) owner(key string) *Node {
	if r.owners == nil {
		return r.nodes[0]
	}
	return r.owners[slotOf(key)]
}

// at returns the node that a redirect names, or nil.
func (r *routes) at(addr string) *Node {
	return r.find(func(n *Node) bool { return isAt(n.userClient, addr) })
}

// find returns the first node that matches, or nil.
func (r *routes) find(match func(*Node) bool) *Node {
	if i := slices.IndexFunc(r.nodes, match); i >= 0 {
		return r.nodes[i]
	}
	return nil
}

// all reports whether there are nodes, and ok holds for each.
func (r *routes) all(ok func(*Node) bool) bool {
	return len(r.nodes) > 0 && r.find(func(n *Node) bool { return !ok(n) }) == nil
}

// slotOf returns key's slot. If the key has a hash tag, which is a part in
// braces, only that part counts.
func slotOf(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16 // CRC-16/XMODEM, a byte at a time.
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % slotCount)
}

// hashTagWhere returns a hash tag whose slot is wanted. It would search for ever
// if no slot were.
func hashTagWhere(wanted func(slot int) bool) string {
	for i := 0; ; i++ {
		if tag := strconv.Itoa(i); wanted(slotOf(tag)) {
			return tag
		}
	}
}
