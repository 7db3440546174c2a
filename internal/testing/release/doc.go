// Package release checks that the library can be used from outside its
// checkout. Its tests have the build tag "release": run make test-outside.
package release
