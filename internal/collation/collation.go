// Package collation sorts texts into classes, such that any two which a database takes for equal
// are in the same one. The classes are stored in Redis, as tags.
package collation

import (
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// Kind says which texts a column takes for equal. Each is looser than the one before.
type Kind int

// The kinds of collation.
const (
	Exact Kind = iota
	// Plain ignores only trailing spaces, or the case of ASCII letters. No character is rare.
	Plain
	// Usual ignores case, accents or trailing spaces, by the rules of no particular language.
	Usual
	// Any may follow a language, in which "ä" is "ae" or "ü" is "y".
	Any
)

// commonRunes are those whose equals under a Usual collation all have their class. A test asks
// the servers about each.
var commonRunes = []struct{ first, last rune }{
	{0x00A0, 0x017F}, {0x01A0, 0x01A1}, {0x01AF, 0x01B0}, {0x0218, 0x021B}, {0x1EA0, 0x1EF9}, {0x0300, 0x0344}, // Latin, and accents.
	{0x0386, 0x03CE}, {0x0400, 0x045F}, {0x0490, 0x0491}, // Greek and Cyrillic.
	{0x05D0, 0x05EA}, {0x0621, 0x0652}, {0x067E, 0x06D3}, {0x0900, 0x0965}, {0x0E01, 0x0E4E}, // Hebrew, Arabic, Devanagari and Thai.
	{0x0531, 0x0587}, {0x0980, 0x09E3}, {0x0A00, 0x0A5E}, {0x0A80, 0x0AE3}, {0x0B80, 0x0BD7}, {0x0C00, 0x0C56}, // Armenian, Bengali, Gurmukhi, Gujarati, Tamil and Telugu.
	{0x10D0, 0x10FA}, {0x1200, 0x135A}, // Georgian and Ethiopic.
	{0x20A9, 0x20BF}, {0x2116, 0x2116}, {0x2122, 0x2122}, {0x2190, 0x22FF}, {0x25A0, 0x25FF}, {0x2B00, 0x2B55}, // Currencies and other signs.
	{0xFF01, 0xFF04}, {0xFF06, 0xFF19}, {0xFF1B, 0xFF5E}, // Wide ASCII, but for what a key escapes.
	{0x3000, 0x3002}, {0x3041, 0x3096}, {0x30A1, 0x30FC}, {0x4E00, 0x9FFF}, {0xAC00, 0xD7A3}, // Kana, Han and Hangul.
	{0x2000, 0x2027}, {0x2600, 0x2775}, {0xFE0F, 0xFE0F}, {0x1F300, 0x1FAFF}, // Punctuation and emoji.
}

// alike maps each letter that has no decomposition to what some collation takes it for.
var alike = strings.NewReplacer(
	"ß", "s", "æ", "ae", "œ", "oe", "ø", "o", "đ", "d", "ð", "d", "ħ", "h", "ı", "i", "ł", "l", "ŧ", "t", "ς", "σ", "ґ", "г",
	"ך", "כ", "ם", "מ", "ן", "נ", "ף", "פ", "ץ", "צ", "ৎ", "ত",
	"j", "i", "y", "i", "v", "u", // These are for Latin and Lithuanian.
)

// ClassOf returns a text that is the same for all the texts which the collation takes for equal.
// Others may share it too, which costs only a needless load. It fails if text has a rare
// character, whose equals are not known.
func (c Kind) ClassOf(text string) (class string, ok bool) {
	if strings.ContainsFunc(text, c.isRare) {
		return "", false
	}
	var letters []rune
	for _, r := range alike.Replace(strings.ToLower(norm.NFKD.String(text))) {
		isLetter := unicode.In(r, unicode.Ll, unicode.Lo) || '0' <= r && r <= '9'
		if isLetter && (r != 's' || len(letters) == 0 || letters[len(letters)-1] != 's') { // "ß" is "ss" or "s".
			letters = append(letters, plainKana(r))
		}
	}
	return string(letters), true
}

func (c Kind) isRare(r rune) bool {
	if r <= unicode.MaxASCII || c <= Plain {
		return false
	}
	for _, common := range commonRunes {
		if common.first <= r && r <= common.last {
			return c == Any
		}
	}
	return true
}

// plainKana returns the full-size hiragana for a kana, and any other letter as it is.
func plainKana(r rune) rune {
	if 'ァ' <= r && r <= 'ヶ' {
		r -= 'ァ' - 'ぁ'
	}
	switch r {
	case 'ぁ', 'ぃ', 'ぅ', 'ぇ', 'ぉ', 'っ', 'ゃ', 'ゅ', 'ょ', 'ゎ':
		return r + 1
	case 'ゕ':
		return 'か'
	case 'ゖ':
		return 'け'
	}
	return r
}
