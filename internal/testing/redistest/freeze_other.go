//go:build !unix

package redistest

import "errors"

func (*process) freeze() error { return errors.ErrUnsupported }
func (*process) thaw() error   { return errors.ErrUnsupported }
