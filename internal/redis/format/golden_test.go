package format_test

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// The files in testdata/v1 are what released code has left in Redis. They never change.
//
// Each line has words, then a comment. A word is hex, hex*count, or a Go string
// without spaces. A line that starts with ~ differs from one run to the next.
type golden struct {
	name   string
	bytes  string
	varies []bool // For each byte.
}

func goldenLines(tb testing.TB, name string) []string {
	tb.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "v1", name+".golden"))
	if err != nil {
		tb.Fatal(err)
	}
	return strings.Split(strings.TrimRight(string(text), "\r\n"), "\n")
}

func readGolden(tb testing.TB, name string) golden {
	tb.Helper()
	g := golden{name: name}
	for _, line := range goldenLines(tb, name) {
		line, _, _ = strings.Cut(line, " # ")
		line, varies := strings.CutPrefix(line, "~")
		for word := range strings.FieldsSeq(line) {
			bytes, err := parseWord(word)
			if err != nil {
				tb.Fatalf("%s: %s: %v", name, word, err)
			}
			for g.bytes += bytes; len(g.varies) < len(g.bytes); {
				g.varies = append(g.varies, varies)
			}
		}
	}
	return g
}

func parseWord(word string) (string, error) {
	if text, err := strconv.Unquote(word); err == nil {
		return text, nil
	}
	if digits, count, ok := strings.Cut(word, "*"); ok {
		n, err := strconv.Atoi(count)
		if err != nil {
			return "", err
		}
		word = strings.Repeat(digits, n)
	}
	bytes, err := hex.DecodeString(word)
	return string(bytes), err
}

// check compares got with g, apart from the bytes that vary.
func (g golden) check(t *testing.T, got string) {
	t.Helper()
	same := len(got) == len(g.bytes)
	for i := 0; same && i < len(got); i++ {
		same = g.varies[i] || got[i] == g.bytes[i]
	}
	if !same {
		t.Errorf("%s is\n%x, want\n%x", g.name, got, g.bytes)
	}
}

// with returns g's bytes, overwritten from an offset.
func (g golden) with(offset int, bytes string) string {
	return g.bytes[:offset] + bytes + g.bytes[offset+len(bytes):]
}

// newer returns g as the next version might have it, if that changed nothing else.
func (g golden) newer() string { return g.with(2, "\x02") }
