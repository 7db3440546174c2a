package main

import (
	"encoding"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// kinds lists the key and value types that a test can ask for. To add a pair,
// declare the types in this file and give them a line here.
//
// Every cache has the same name. So two processes that open different kinds
// stand for two versions of a program whose types have changed.
var kinds = map[string]func(protocol.Request) (handler, error){
	"pages":                site{}.open,
	"pages with tags":      site{taggedPages: true}.open,
	"pages over a replica": site{replicaLag: protocol.ReplicaLag}.open,

	"int to string":   kind[int, string](strconv.Atoi),
	"string to bytes": kind[string, []byte](func(text string) (string, error) { return text, nil }),
	"text to struct":  kind[page, order](parsePage),

	"text to larger struct": kind[page, refundableOrder](parsePage),
	"lossy text to string":  kind[tenantPage, string](parseTenantPage),

	"text to struct, own codec":        kindWith[page, order](parsePage, lenientJSON[order]{}),
	"text to larger struct, own codec": kindWith[page, refundableOrder](parsePage, lenientJSON[refundableOrder]{}),
}

// lenientJSON is a user's own codec that makes a value of any bytes, as many binary ones do.
type lenientJSON[V any] struct{}

func (lenientJSON[V]) Marshal(v V) ([]byte, error) { return json.Marshal(v) }

func (lenientJSON[V]) Unmarshal(b []byte) (v V, _ error) {
	_ = json.Unmarshal(b, &v)
	return v, nil
}

// refundableOrder is order after a deploy has added a field.
type refundableOrder struct {
	Status   string
	Cents    int64
	Refunded bool
}

// tenantPage gets page's MarshalText, which leaves the tenant out.
type tenantPage struct {
	tenant int
	page
}

func parseTenantPage(text string) (p tenantPage, err error) {
	_, err = fmt.Sscanf(text, "%d/%d:%s", &p.tenant, &p.number, &p.team)
	return p, err
}

type order struct {
	Status string
	Cents  int64
}

// page is a key that has its own MarshalText.
type page struct {
	number int
	team   string
}

var _ encoding.TextMarshaler = page{}

func (p page) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d:%s", p.number, p.team), nil }

func (p *page) UnmarshalText(text []byte) (err error) {
	*p, err = parsePage(string(text))
	return err
}

func parsePage(text string) (p page, err error) {
	_, err = fmt.Sscanf(text, "%d:%s", &p.number, &p.team)
	return p, err
}
