package main

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// orderCodec is a tiered.Codec that writes an order's fields in a fixed
// sequence. A change to the sequence alone needs a new Config.Version.
type orderCodec struct{}

var _ tiered.Codec[order] = orderCodec{}

var errCorrupt = errors.New("not an encoded order")

func (orderCodec) Marshal(o order) ([]byte, error) {
	b := make([]byte, 0, 256)
	b = appendInts(b, o.ID, o.Revision, o.Customer, o.Total, o.Placed.Unix(), int64(o.Placed.Nanosecond()))
	b = appendTexts(b, o.Status, o.Currency, o.ShipTo.Street, o.ShipTo.City, o.ShipTo.Postcode)
	b = appendInts(b, int64(len(o.Lines)))
	for _, l := range o.Lines {
		b = appendInts(appendTexts(b, l.SKU, l.Title), l.Quantity, l.Price)
	}
	return b, nil
}

func (orderCodec) Unmarshal(b []byte) (order, error) {
	d := decoder{bytes: b, whole: string(b)}
	o := order{
		ID: d.int(), Revision: d.int(), Customer: d.int(), Total: d.int(), Placed: time.Unix(d.int(), d.int()).UTC(),
		Status: d.text(), Currency: d.text(), ShipTo: address{Street: d.text(), City: d.text(), Postcode: d.text()},
	}
	if n := d.length(); n > 0 {
		o.Lines = make([]line, n)
	}
	for i := range o.Lines {
		o.Lines[i] = line{SKU: d.text(), Title: d.text(), Quantity: d.int(), Price: d.int()}
	}
	if d.corrupt || d.at != len(b) {
		return order{}, errCorrupt
	}
	return o, nil
}

func appendInts(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

func appendTexts(b []byte, texts ...string) []byte {
	for _, s := range texts {
		b = append(appendInts(b, int64(len(s))), s...)
	}
	return b
}

// decoder cuts every string from one copy of its input, which costs one allocation.
type decoder struct {
	bytes   []byte
	whole   string
	at      int
	corrupt bool
}

func (d *decoder) int() int64 {
	n, size := binary.Varint(d.bytes[d.at:])
	if size <= 0 {
		d.corrupt = true
		return 0
	}
	d.at += size
	return n
}

// length reads a count of things that take at least a byte each.
func (d *decoder) length() int {
	n := d.int()
	if n < 0 || n > int64(len(d.bytes)-d.at) {
		d.corrupt = true
		return 0
	}
	return int(n)
}

func (d *decoder) text() string {
	n := d.length()
	d.at += n
	return d.whole[d.at-n : d.at]
}
