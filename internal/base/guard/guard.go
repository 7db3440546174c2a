// Package guard keeps a failure in the user's code from taking more with it.
package guard

import (
	"fmt"
	"runtime/debug"
)

// Run calls f, and then done with its error. If f panics or calls
// runtime.Goexit, done gets an error that says so of what. After a Goexit, Run
// does not return, so it belongs at the top of a goroutine.
func Run(what string, f func() error, done func(error)) {
	var err error
	returned := false
	defer func() {
		switch cause := recover().(type) {
		case nil:
			if !returned {
				err = fmt.Errorf("%s called runtime.Goexit", what)
			}
		default: // Not wrapped: a panic is a failure, whatever its value.
			err = fmt.Errorf("%s panicked: %v\n\n%s", what, cause, debug.Stack())
		}
		done(err)
	}()
	err = f()
	returned = true
}
