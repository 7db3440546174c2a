package table

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/outbox"
)

// A clause, which is a Where or an OrderBy, may depend on nothing but its row, since only a write to
// that row is seen. So each word in it must be a column, or be known to be harmless.
var (
	keywords = strings.Fields(`and or not xor is isnull notnull null true false unknown in between symmetric like ilike glob regexp rlike similar to escape
		distinct from case when then else end as collate asc desc nulls first last any all some array div mod binary member of at zone with without
		signed unsigned integer varying precision both leading trailing for interval year quarter month week day hour minute second epoch dow`)
	pureFunctions = strings.Fields(`abs array_length cardinality cast ceil ceiling char_length coalesce concat concat_ws field find_in_set floor greatest
		if ifnull iif instr json_array_length json_contains json_extract json_length json_type json_unquote json_valid jsonb_array_length jsonb_typeof
		least left length ln locate log log10 lower ltrim max min nullif position pow power replace right round rtrim sign sqrt substr substring trim typeof upper`)
	// timeWords are types, and functions that depend on the clock only if their argument is missing or is 'now'.
	timeWords    = strings.Fields(`date time timetz timestamp timestamptz datetime julianday unixepoch extract date_part date_trunc`)
	relativeTime = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday|subsec|subsecond|localtime)\b`)
	clockWord    = regexp.MustCompile(`^(current_(date|time|timestamp)|localtime(stamp)?|utc_(date|time|timestamp))$`)
	clockCall    = regexp.MustCompile(`^(now|sysdate|curdate|curtime|age|timeofday|strftime|(unix|clock|statement|transaction)_timestamp)$`)
	sessionWord  = regexp.MustCompile(`^(current_(user|role|schema|catalog)|session_user|system_user)$`)

	errClock = errors.New("depends on the time, which passes without a write; compare with the time after the read")
)

// clause is the result of reading one.
type clause struct {
	tokens  []token
	columns []*column
	// calls are the functions that only the database can vouch for.
	calls []string
}

// readClause returns the first reason why sql might depend on more than a row of r.
func readClause(sql string, r *relation, dialect outbox.Dialect) (clause, error) {
	c := clause{tokens: tokenize(sql)}
	depth, isTimed, relative := 0, false, ""
	for i, t := range c.tokens {
		var err error
		switch t.class {
		case literal:
			if relativeTime.MatchString(t.text) && !c.isPlainText(i, r) {
				relative = t.text
			}
			if strings.Contains(t.text, `\'`) {
				err = errors.New("has a backslash before a quote, whose meaning depends on a setting")
			}
		case symbol:
			if depth += t.nesting(); depth < 0 || isForeignSymbol(t, dialect) {
				err = fmt.Errorf("has a stray %s; it may have no parameter, variable or comment", t.text)
			}
		default:
			isTimed = isTimed || t.is(timeWords...)
			err = c.readName(i, r, dialect)
		}
		if err != nil {
			return c, err
		}
	}
	if relative != "" && (isTimed || slices.ContainsFunc(c.columns, func(c *column) bool { return c.kind == kindTime })) {
		return c, fmt.Errorf("has %s, and so %w", relative, errClock)
	}
	return c, nil
}

// isPlainText reports whether the literal at i is only compared with a text or an enum, as in status = 'today'.
func (c *clause) isPlainText(i int, r *relation) bool {
	name := tokenAt(c.tokens, i-2)
	col := r.column(name.text)
	return name.isName() && col != nil && (col.kind == kindText || col.kind == kindEnum) && tokenAt(c.tokens, i-1).is("=", "<>") &&
		!tokenAt(c.tokens, i-3).is("::") && !tokenAt(c.tokens, i+1).is("::")
}

func isClockAt(tokens []token, i int) bool {
	t, isCall := tokens[i], tokenAt(tokens, i+1).is("(")
	return t.class == word && clockWord.MatchString(t.text) || isCall && (clockCall.MatchString(t.text) || t.is(timeWords...) && tokenAt(tokens, i+2).is(")"))
}

func readsClock(tokens []token) bool {
	for i := range tokens {
		if isClockAt(tokens, i) {
			return true
		}
	}
	return false
}

func isForeignSymbol(t token, dialect outbox.Dialect) bool {
	return t.is(";", "--", "/*", "$", "'", `"`, "`", "{") || dialect != outbox.Postgres && t.is("?", "@", "#", ":")
}

func (c *clause) readName(i int, r *relation, dialect outbox.Dialect) error {
	before, t, after := tokenAt(c.tokens, i-1), c.tokens[i], tokenAt(c.tokens, i+1)
	isCall, col := after.is("("), r.column(t.text)
	switch {
	case t.is("select", "table"):
		return errors.New("has a subquery, whose table is not watched; declare that table too, and join them with Derive")
	case isClockAt(c.tokens, i):
		return errClock
	case t.class == word && sessionWord.MatchString(t.text), t.is("user") && dialect == outbox.Postgres && !before.is("."):
		return fmt.Errorf("depends on the session, through %s", t.text)
	case before.is("::", "as", "collate"):
	case after.is(".") && slices.Contains(strings.Split(strings.ToLower(r.name), "."), strings.ToLower(t.text)) && !tokenAt(c.tokens, i+2).is("*"):
	case isCall && !t.is(keywords...) && !t.is(pureFunctions...) && !t.is(timeWords...):
		c.calls = append(c.calls, t.text)
	case isCall:
	case col != nil:
		c.columns = append(c.columns, col)
	case !t.is(keywords...) && !t.is(timeWords...):
		return fmt.Errorf("names %q, which is no column of the table", t.text)
	}
	return nil
}
