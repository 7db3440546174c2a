package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readFile is readText for a named file.
func readFile(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err) // The caller names the file.
	}
	defer file.Close()
	return readText(file, limit)
}

// readText follows a byte-order mark for UTF-8 or UTF-16, and turns each line ending into \n.
func readText(r io.Reader, limit int) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(text) > limit {
		return "", fmt.Errorf("it has over %d MiB, which is the limit", limit>>20)
	}
	return strings.ReplaceAll(strings.ReplaceAll(string(text), "\r\n", "\n"), "\r", "\n"), err
}
