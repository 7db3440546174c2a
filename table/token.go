package table

import (
	"regexp"
	"slices"
	"strings"
)

// token is a piece of SQL.
type token struct {
	class tokenClass
	text  string // A word is in lower case, and a quoted name is without its quotes.
}

type tokenClass int

const (
	symbol tokenClass = iota
	word
	quotedName
	literal
)

var tokenPattern = regexp.MustCompile(`(?i)((?:[exb]?'[^']*')+|0x[0-9a-f]+|\d+\.?\d*(?:e[+-]?\d+)?)|([\pL_][\pL\d_$]*)|((?:"[^"]*")+|(?:\x60[^\x60]*\x60)+)|::|--|/\*|<>|!=|\S`)

func tokenize(sql string) (tokens []token) {
	for _, match := range tokenPattern.FindAllStringSubmatch(sql, -1) {
		switch text := match[0]; {
		case match[1] != "":
			tokens = append(tokens, token{literal, text})
		case match[2] != "":
			tokens = append(tokens, token{word, strings.ToLower(text)})
		case match[3] != "":
			tokens = append(tokens, token{quotedName, strings.ReplaceAll(text[1:len(text)-1], text[:1]+text[:1], text[:1])})
		default:
			tokens = append(tokens, token{symbol, strings.Replace(text, "!=", "<>", 1)})
		}
	}
	return tokens
}

// is reports whether t is one of these words or symbols.
func (t token) is(texts ...string) bool {
	return (t.class == word || t.class == symbol) && slices.Contains(texts, t.text)
}

func (t token) isName() bool { return t.class == word || t.class == quotedName }

// nesting is what t adds to the depth.
func (t token) nesting() int {
	switch {
	case t.is("(", "case"):
		return 1
	case t.is(")", "end"):
		return -1
	}
	return 0
}

// tokenAt returns an empty symbol beyond either end.
func tokenAt(tokens []token, i int) token {
	if i < 0 || i >= len(tokens) {
		return token{}
	}
	return tokens[i]
}

// split cuts tokens at each separator that is not nested.
func split(tokens []token, separator string) (pieces [][]token) {
	depth, start := 0, 0
	for i, t := range tokens {
		if depth += t.nesting(); depth == 0 && t.is(separator) {
			pieces, start = append(pieces, tokens[start:i]), i+1
		}
	}
	return append(pieces, tokens[start:])
}

// closing returns the place of the parenthesis that closes the one at open, or len(tokens).
func closing(tokens []token, open int) int {
	depth := 0
	for i := open; i < len(tokens); i++ {
		if depth += tokens[i].nesting(); depth == 0 {
			return i
		}
	}
	return len(tokens)
}

// conjuncts returns the gist of each condition that must hold for the whole to hold.
func conjuncts(tokens []token) (gists []string) {
	if len(tokens) == 0 {
		return nil
	}
	if tokens[0].is("(") && closing(tokens, 0) == len(tokens)-1 {
		return conjuncts(tokens[1 : len(tokens)-1])
	}
	pieces := split(tokens, "and")
	if len(pieces) == 1 || len(split(tokens, "or")) > 1 {
		return []string{gist(tokens)}
	}
	for _, piece := range pieces {
		gists = append(gists, conjuncts(piece)...)
	}
	return gists
}

// gist leaves out what a catalog adds to an expression: parentheses, quotes, casts and the table's name.
func gist(tokens []token) string {
	var texts []string
	for i := 0; i < len(tokens); i++ {
		switch t := tokens[i]; {
		case t.is("::"):
			for i++; tokenAt(tokens, i+1).is("varying", "precision", "with", "without", "time", "zone"); {
				i++
			}
		case t.isName() && tokenAt(tokens, i+1).is("."), t.is("(", ")", "."):
		case t.class == literal:
			texts = append(texts, t.text)
		default:
			texts = append(texts, strings.ToLower(t.text))
		}
	}
	return strings.Join(texts, " ")
}
