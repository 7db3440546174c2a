// Package value encodes, decodes, copies, measures and compares the values of a cache. Each
// Go type is compiled once into a [Plan], which all five operations follow.
//
// A value is its fields, exported or not, and all that they refer to, except for these:
//
//   - A field tagged `cache:"-"`, the state of a lock, and the bookkeeping of a protobuf
//     message are not data. They are zero after Decode and after Copy.
//   - What lies behind a function, a channel, a field that points to a struct with a lock, or
//     an interface with methods whose content is not plain data may belong to another
//     goroutine. It is never read. A copy shares it, and Encode refuses it unless it is nil.
//
// No method of a value is called to encode, decode or copy it. Two pointers to one struct are
// still two pointers to one struct afterwards.
//
// Every parameter of type any holds a pointer to a value of the plan's type.
package value
