// Package pgtype has types with the layout of pgx's, for the tests of a package that users
// import. If those imported pgx, go mod tidy would add it to each user's go.sum.
package pgtype

import (
	"database/sql/driver"
	"time"
)

// UUID is a uuid column.
type UUID struct {
	Bytes [16]byte
	Valid bool
}

// Text is a text column.
type Text struct {
	String string
	Valid  bool
}

// Int8 is a bigint column.
type Int8 struct {
	Int64 int64
	Valid bool
}

// Date is a date column.
type Date struct {
	Time             time.Time
	InfinityModifier int8
	Valid            bool
}

// Value implements [driver.Valuer].
func (u UUID) Value() (driver.Value, error) { return orNull(u.Bytes[:], u.Valid), nil }

// Value implements [driver.Valuer].
func (t Text) Value() (driver.Value, error) { return orNull(t.String, t.Valid), nil }

// Value implements [driver.Valuer].
func (i Int8) Value() (driver.Value, error) { return orNull(i.Int64, i.Valid), nil }

// Value implements [driver.Valuer].
func (d Date) Value() (driver.Value, error) { return orNull(d.Time, d.Valid), nil }

func orNull(v driver.Value, valid bool) driver.Value {
	if !valid {
		return nil
	}
	return v
}
