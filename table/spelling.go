package table

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/tiercache/tiercache/outbox"
)

// speller gives the string at an offset in a key the spelling that a trigger writes.
type speller struct {
	offset uintptr
	spell  func(string) string
}

// respell runs in every read of a key that has a string.
func (d *declaration) respell(key unsafe.Pointer) {
	if p := d.plan.Load(); p != nil {
		for _, s := range p.spellers {
			text := (*string)(unsafe.Add(key, s.offset))
			*text = s.spell(*text)
		}
	}
}

// learnSpelling asks the database how it compares the texts of m's column, and adds the spellers that m needs.
func (p *planner) learnSpelling(ctx context.Context, m *match) error {
	add := func(spell func(string) string) { p.spellers = append(p.spellers, speller{m.part.offset, spell}) }
	if m.column.kind == kindUUID && m.part.kind == kindText {
		add(respellUUID)
	}
	if m.column.padded && m.part.kind == kindText {
		add(func(text string) string { return strings.TrimRight(text, " ") })
	}
	if m.column.kind == kindText && !m.each {
		var ignoresSpaces bool
		if err := p.probe(ctx, m, "a", "c = 'A', c = 'a '", &m.ignoresCase, &ignoresSpaces); err != nil {
			return err
		}
		// Without the probe's verdict, SQLite's NOCASE would pass for exact.
		m.loose = m.column.loose || m.ignoresCase && !m.fold || ignoresSpaces && !m.column.padded
	}
	if !m.fold {
		return nil
	}
	var lowered string
	capitals := allCapitals(m.dialect)
	if err := p.probe(ctx, m, strings.Join(capitals, " "), "lower(c)", &lowered); err != nil {
		return err
	}
	smalls := strings.Split(lowered, " ")
	if len(smalls) != len(capitals) {
		return fmt.Errorf("lower() has turned %d letters into %d", len(capitals), len(smalls))
	}
	add(newLowering(capitals, smalls).apply)
	return nil
}

// probe selects expressions over c, which is a text with the type and the collation of m's column.
func (p *planner) probe(ctx context.Context, m *match, text, selection string, results ...any) error {
	var source string
	switch c := m.column; {
	case m.dialect == outbox.MySQL && m.each:
		source = "SELECT CONVERT(? USING utf8mb4) COLLATE utf8mb4_bin AS c"
	case m.dialect == outbox.MySQL && c.charset == "":
		source = "SELECT CAST(? AS BINARY) AS c"
	case m.dialect == outbox.MySQL:
		source = "SELECT " + c.converted("?") + " AS c"
	case m.dialect == outbox.Postgres && m.each:
		source = fmt.Sprintf("SELECT %s[1] AS c FROM %s WHERE false UNION SELECT $1::%s", m.quoted, m.table, c.base)
	case m.dialect == outbox.Postgres:
		source = fmt.Sprintf("SELECT %s AS c FROM %s WHERE false UNION SELECT $1::%s", m.quoted, m.table, c.base)
	default:
		source = fmt.Sprintf("SELECT %s AS c FROM %s WHERE 0 UNION SELECT ?", m.quoted, m.table)
	}
	return p.db.primary.QueryRowContext(ctx, "SELECT "+selection+" FROM ("+source+") AS probe", text).Scan(results...)
}

// wordWithFinalSigma shows whether lower() looks at a letter's neighbours, as ICU's does.
const wordWithFinalSigma = "ΑΣ"

// allCapitals spares MySQL the two letters whose small form is longer, at which its lower() cuts a text off.
func allCapitals(dialect outbox.Dialect) []string {
	capitals := []string{wordWithFinalSigma}
	for _, span := range unicode.CaseRanges {
		for r := rune(span.Lo); r <= rune(span.Hi); r++ {
			if small := unicode.ToLower(r); small != r && (dialect != outbox.MySQL || utf8.RuneLen(small) <= utf8.RuneLen(r)) {
				capitals = append(capitals, string(r))
			}
		}
	}
	return capitals
}

// lowering does what one column's lower() does. That depends on the database, its version and the
// collation: some know only ASCII. With strings.ToLower, no key at all would find "É" there.
type lowering struct {
	smalls     map[rune]string
	finalSigma bool
}

func newLowering(capitals, smalls []string) lowering {
	l := lowering{smalls: map[rune]string{}, finalSigma: smalls[0] == "ας"}
	for i := 1; i < len(capitals); i++ {
		if r, _ := utf8.DecodeRuneInString(capitals[i]); smalls[i] != capitals[i] && smalls[i] != "?" { // MySQL has that for a letter that the column lacks.
			l.smalls[r] = smalls[i]
		}
	}
	return l
}

func (l lowering) apply(text string) string {
	same := 0
	for same < len(text) && text[same] < utf8.RuneSelf && text[same]-'A' > 'Z'-'A' {
		same++
	}
	if same == len(text) {
		return text
	}
	if l.finalSigma && strings.Contains(text, "Σ") {
		return cases.Lower(language.Und).String(text)
	}
	var lowered strings.Builder
	lowered.Grow(len(text))
	lowered.WriteString(text[:same])
	for rest := text[same:]; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		lowered.WriteString(cmp.Or(l.smalls[r], rest[:size]))
		rest = rest[size:]
	}
	return lowered.String()
}

func respellUUID(text string) string {
	if len(text) < 32 || isCanonicalUUID(text) {
		return text
	}
	if id, ok := parseUUID(text); ok {
		return formatUUID(id)
	}
	return text
}

func isCanonicalUUID(text string) bool {
	const form = "00000000-0000-0000-0000-000000000000"
	if len(text) != len(form) {
		return false
	}
	for i := range len(form) {
		if c := text[i]; c != form[i] && (form[i] == '-' || c-'0' > 9 && c-'a' > 5) {
			return false
		}
	}
	return true
}
