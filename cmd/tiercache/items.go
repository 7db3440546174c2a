package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxInput is the most bytes that are read from standard input.
const maxInput = 256 << 20

// items are the keys or tags that a command is given. All are read and checked before
// any is sent, so a bad line leaves nothing half done.
type items struct {
	noun   string // "key" or "tag".
	maxLen int

	given, readings int
	// texts has every reading of what was given. Spaces or quotes around a line may be
	// part of the key, or an editor may have added them. To invalidate a key needlessly
	// costs one load, so all the readings are invalidated and none has to be guessed.
	// They are worked out again as they are sent, since a list of them all would be many times the file's size.
	texts iter.Seq[string]
}

// read takes args, or else the lines of standard input.
func (it *items) read(ctx context.Context, args []string, con *console) error {
	if len(args) == 0 && con.interactive {
		return usagef("give %ss as arguments, or one on each line of standard input", it.noun)
	}
	if len(args) > 0 && !slices.Equal(args, []string{"-"}) {
		return it.takeArgs(args)
	}
	text, err := con.read(ctx, func(r io.Reader) (string, error) { return readText(r, maxInput) })
	if err != nil {
		return fmt.Errorf("reading standard input: %w", err)
	}
	if err := it.takeLines(text); err != nil {
		return fmt.Errorf("%w; nothing was invalidated", err)
	}
	return nil
}

func (it *items) takeArgs(args []string) error {
	for i, arg := range args {
		if arg == "" { // It is far more often an unset variable than a key.
			return usagef(`%s %d is empty; if you mean that, write "" on a line of standard input`, it.noun, i+1)
		}
		if arg == "-" { // To take it for a key would leave out the lines that were meant.
			return usagef(`- stands for standard input, and must come alone; if you mean the %s, write '"-"'`, it.noun)
		}
		if shortest, ok := it.count(readingsOfArg(arg)); !ok {
			return usagef("%s %d has %d bytes, and the limit is %d", it.noun, i+1, shortest, it.maxLen)
		}
	}
	it.texts = it.thoseThatFit(slices.Values(args), readingsOfArg)
	return nil
}

func readingsOfArg(arg string) []string {
	if text, ok := unquote(arg); ok {
		return []string{arg, text}
	}
	return []string{arg}
}

// count takes the readings of one argument or line, of which the last is the shortest. It fails if that is too long.
func (it *items) count(readings []string) (shortest int, ok bool) {
	if shortest = len(readings[len(readings)-1]); shortest > it.maxLen {
		return shortest, false
	}
	it.given++
	it.readings += len(slices.DeleteFunc(readings, it.tooLong))
	return shortest, true
}

func (it *items) tooLong(text string) bool { return len(text) > it.maxLen }

// thoseThatFit yields the readings of each argument or line that are not too long.
func (it *items) thoseThatFit(given iter.Seq[string], readingsOf func(string) []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for one := range given {
			for _, text := range readingsOf(one) {
				if !it.tooLong(text) && !yield(text) {
					return
				}
			}
		}
	}
}

// inBatches yields texts, so many at a time.
func inBatches(texts iter.Seq[string], size int) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		var batch []string
		for text := range texts {
			if batch = append(batch, text); len(batch) == size {
				if !yield(batch) {
					return
				}
				batch = nil
			}
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}

func (it *items) takeLines(text string) error {
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return fmt.Errorf(`line %d is not UTF-8 text: save the file as UTF-8, or put a binary %s in quotes, as in "a\xff"`, number, it.noun)
		}
		readings := readingsOf(line)
		if len(readings) == 0 {
			continue
		}
		if shortest, ok := it.count(readings); !ok {
			return fmt.Errorf("line %d has %d bytes, and the limit for a %s is %d", number, shortest, it.noun, it.maxLen)
		}
	}
	if it.given == 0 {
		return fmt.Errorf("standard input has no %ss", it.noun)
	}
	// SplitSeq's iterator can be used only once.
	it.texts = func(yield func(string) bool) { it.thoseThatFit(strings.SplitSeq(text, "\n"), readingsOf)(yield) }
	return nil
}

// readingsOf returns line as it is, without the spaces around it, and without its quotes.
// Those may be Go's, as this program prints them, or a spreadsheet's. A blank line has none.
func readingsOf(line string) []string {
	const byteOrderMark = '\ufeff' // Files that were joined have one on a later line.
	bare := strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark })
	if bare == "" {
		return nil
	}
	readings := []string{line, bare}
	if len(bare) >= 2 && bare[0] == '"' && bare[len(bare)-1] == '"' {
		readings = append(readings, strings.ReplaceAll(bare[1:len(bare)-1], `""`, `"`))
		if unescaped, ok := unquote(bare); ok {
			readings = append(readings, unescaped)
		}
	}
	return slices.Compact(readings)
}

// unquote reads a key as this program prints one that is not plain text.
func unquote(quoted string) (text string, ok bool) {
	text, err := strconv.Unquote(quoted)
	return text, err == nil && quoted[0] == '"'
}
