package load

import (
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/keys"
)

// Package tiered exports and documents these.
var (
	ErrNotFound   = errors.New("tiered: not found")
	ErrOverloaded = errors.New("tiered: overloaded")
	ErrClosed     = errors.New("tiered: closed")
)

// ErrBreakerOpen is the refusal of a load while the loader's breaker is open.
var ErrBreakerOpen = fmt.Errorf("%w: the loader's breaker is open", ErrOverloaded)

var (
	errHung      = fmt.Errorf("%w: earlier loads of this key have ignored LoadTimeout, and hold a quarter of the limiter's slots", ErrOverloaded)
	errNoRecheck = fmt.Errorf("%w: the batch failed, and there was no room to find the key at fault", ErrOverloaded)
	// errSomeAbsent is the result of a batch in which some key, it is not known which, has no row.
	errSomeAbsent = errors.New("tiered: one of the keys has no row")
	// errOtherSpelling is an invalid key's, so that a batch is halved until that key is alone.
	errOtherSpelling = fmt.Errorf("%w: LoadMany left it out, but returned a row under a key that was not asked for; "+
		"if the database spells keys in its own way, such as in their case, padding or time zone, set Config.Normalize", keys.ErrInvalid)
	errOwnKey = errors.New("tiered: a loader asked for the key that it is loading")
)
