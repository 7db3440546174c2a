// Package check collects every invalid field of a configuration into one error.
package check

import (
	"errors"
	"fmt"
	"strings"
)

// Fields gathers the problems of one struct. The zero value has none.
type Fields struct{ problems []string }

// Require notes that field holds got instead of what is wanted, unless ok.
func Require[T any](f *Fields, ok bool, field string, got T, want string) {
	if !ok {
		f.Fail(field, fmt.Sprintf("is %v, want %s", got, want))
	}
}

// NotNegative notes field if its value is below zero or not a number.
func NotNegative[T ~int | ~int64 | ~float64](f *Fields, field string, got T) {
	Require(f, got >= 0, field, got, "0 or more")
}

// Fail notes a problem, worded to follow the field's name.
func (f *Fields) Fail(field, problem string) {
	f.problems = append(f.problems, field+" "+problem)
}

// Nest notes the problems of a struct held in field, given the error that
// another Fields returned for it.
func (f *Fields) Nest(field string, err error) {
	if inner, ok := errors.AsType[*invalid](err); ok {
		for _, p := range inner.problems {
			f.problems = append(f.problems, field+"."+p)
		}
	} else if err != nil {
		f.Fail(field, "is unusable: "+err.Error())
	}
}

// Err returns nil, or an error with a line for each problem. Each line starts
// with owner, such as "limiter: Config".
func (f *Fields) Err(owner string) error {
	if len(f.problems) == 0 {
		return nil
	}
	return &invalid{owner, f.problems}
}

type invalid struct {
	owner    string
	problems []string
}

func (e *invalid) Error() string {
	return e.owner + "." + strings.Join(e.problems, "\n"+e.owner+".")
}
