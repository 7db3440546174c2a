// Package child lets a test run parts of itself as real processes, which it can kill and freeze.
// It works on Unix.
package child
