package keys_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// uuid has the methods of the usual UUID packages.
type uuid [16]byte

func (u uuid) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]), nil
}
func (*uuid) UnmarshalText([]byte) error { return nil }

var someUUID = uuid{0x6b, 0xa7, 0xb8, 0x10, 0x9d, 0xad, 0x11, 0xd1, 0x80, 0xb4, 0x00, 0xc0, 0x4f, 0xd4, 0x30, 0xc8}

const someUUIDText = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"

// stub gives a type an UnmarshalText that gives no key back.
type stub struct{}

func (*stub) UnmarshalText([]byte) error { panic("not implemented") }

// traceID has sixteen bytes and is not written as a UUID.
type traceID [16]byte

func (id traceID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }
func (*traceID) UnmarshalText([]byte) error     { return nil }

// optionalUUID is written as a UUID unless it is zero.
type optionalUUID [16]byte

func (u optionalUUID) MarshalText() ([]byte, error) {
	if u == (optionalUUID{}) {
		return nil, nil
	}
	return uuid(u).MarshalText()
}
func (*optionalUUID) UnmarshalText([]byte) error { return nil }

type oneWay struct{ N int }

func (oneWay) MarshalText() ([]byte, error) { return nil, nil }

// These types get a MarshalText that leaves data out from an embedded field.
type (
	tenantUUID struct {
		Tenant int
		uuid
	}
	nested struct {
		region string
		tenantUUID
	}
	tenantPointer struct {
		Tenant int
		*uuid
	}
	behindPointer struct{ *tenantUUID }
	tenantTime    struct {
		Tenant string
		time.Time
	}
	endpoint struct {
		netip.Addr
		Port uint16
	}
	anything struct {
		Value any
		uuid
	}
	optionalTenant struct {
		Tenant *int
		uuid
	}
	atTime struct {
		At time.Time
		uuid
	}
)

// forgetful leaves Tenant out, and lower-cases Name on purpose.
type forgetful struct {
	stub
	Tenant int
	Name   string
}

func (k forgetful) MarshalText() ([]byte, error) { return []byte(strings.ToLower(k.Name)), nil }

// picky refuses every made-up value, and leaves Tenant out.
type picky struct {
	stub
	Tenant int
	Email  string
}

func (k picky) MarshalText() ([]byte, error) {
	if !strings.Contains(k.Email, "@") {
		return nil, errors.New("not an address")
	}
	return []byte(k.Email), nil
}

// sometimes leaves Tenant out of a public key.
type sometimes struct {
	stub
	Public     bool
	Tenant, ID int
}

func (k sometimes) MarshalText() ([]byte, error) {
	if k.Public {
		return fmt.Appendf(nil, "public/%d", k.ID), nil
	}
	return fmt.Appendf(nil, "%d/%d", k.Tenant, k.ID), nil
}

type joined struct {
	stub
	A, B string
}

func (k joined) MarshalText() ([]byte, error) { return []byte(k.A + ":" + k.B), nil }

type joinedAround struct {
	stub
	B string
	N int
	A string
}

func (k *joinedAround) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%s-%d/%s", k.A, k.N, k.B), nil
}

type runTogether struct {
	stub
	A string
	B int
}

func (k runTogether) MarshalText() ([]byte, error) { return fmt.Append(nil, k.A, k.B), nil }

type digits struct {
	stub
	A, B uint8
}

func (k digits) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d%d", k.A, k.B), nil }

// member is ambiguous, and lower-cases Email on purpose.
type member struct {
	stub
	Org, Email string
}

func (k member) MarshalText() ([]byte, error) {
	return []byte(k.Org + ":" + strings.ToLower(k.Email)), nil
}

// The types from here on have nothing wrong with them.

type page struct {
	stub
	After int
	Team  string
}

func (k page) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d:%s", k.After, k.Team), nil }

type quoted struct {
	stub
	A, B string
}

func (k quoted) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%q:%q", k.A, k.B), nil }

type email struct {
	stub
	Tenant  int
	Address string
}

func (k email) MarshalText() ([]byte, error) {
	return []byte(strconv.Itoa(k.Tenant) + ":" + strings.ToLower(strings.TrimSpace(k.Address))), nil
}

// tenantDay replaces the method that it would get from Time.
type tenantDay struct {
	Tenant int
	time.Time
}

func (k tenantDay) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d/%s", k.Tenant, k.Format(time.DateOnly)), nil
}

// union uses one of its fields, by a rule that no made-up value meets.
type union struct {
	stub
	Kind string
	ID   int
	Slug string
}

func (k union) MarshalText() ([]byte, error) {
	if k.Kind == "slug" {
		return fmt.Appendf(nil, "%q %s", k.Kind, k.Slug), nil
	}
	return fmt.Appendf(nil, "%q %d", k.Kind, k.ID), nil
}

// reusing returns the same buffer from every call.
type reusing int

var reused []byte

func (k reusing) MarshalText() ([]byte, error) {
	reused = strconv.AppendInt(reused[:0], int64(k), 10)
	return reused, nil
}
func (*reusing) UnmarshalText([]byte) error { return nil }
