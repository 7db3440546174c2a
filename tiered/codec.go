package tiered

// Codec turns values into the bytes that Redis stores, and back. Its methods
// are called concurrently. The cache copies the slice that Marshal returns, and
// Unmarshal may keep or change the one that it is given.
//
// The packages under codec have ones for JSON, protobuf, CBOR and compression.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}
