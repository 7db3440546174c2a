package table

import (
	"context"
	"database/sql"
	"slices"

	"github.com/tiercache/tiercache/outbox"
)

// plan is a declaration that has been fitted to its table. It does not change afterwards.
type plan struct {
	*declaration
	table    string // Its name in SQL.
	matches  []*match
	spellers []speller
	readings []reading
	// conditions must all hold for a row, and order sorts a list. Both are SQL.
	conditions, order []string
	watch             outbox.Watch
}

// planner makes one plan.
type planner struct {
	*plan
	relation *relation
	siblings []*declaration // All the declarations on the table, this one too.
	used     []*column      // Those on which a value depends.
	found    mistakes
}

// makePlan returns the declaration's mistakes, or an error if the database could not be asked.
func makePlan(ctx context.Context, d *declaration, r *relation, siblings []*declaration) (*plan, mistakes, error) {
	p := &planner{plan: &plan{declaration: d, table: d.db.dialect.quoteTable(r.name)}, relation: r, siblings: siblings}
	if p.checkTable(); len(r.columns) == 0 {
		return nil, p.found, nil
	}
	p.matchKey()
	p.matchFields()
	where, err := p.readClause(ctx, "Where", d.query.Where)
	if err != nil {
		return nil, nil, err
	}
	orderBy, err := p.readClause(ctx, "OrderBy", d.query.OrderBy)
	if err != nil {
		return nil, nil, err
	}
	p.setConditions(where)
	p.setOrder(orderBy)
	p.checkKey(ctx)
	for _, c := range r.columns {
		p.found.addIf(c.followsClock && slices.Contains(p.used, c), "column %q %w", c.name, errClock)
	}
	if len(p.found)+len(d.mistakes) == 0 {
		p.setWatch()
		if err := p.try(ctx); err != nil {
			p.found.add("its query fails: %w", err)
		}
	}
	return p.plan, p.found, ctx.Err()
}

func (p *planner) checkTable() {
	switch r := p.relation; {
	case len(r.columns) == 0:
		p.found.add("there is no such table, or this role cannot see it")
	case r.flaw != "":
		p.found.add("the table %s, so triggers cannot follow its rows", r.flaw)
	case r.hidesRows:
		p.found.add("the table has row-level security, which applies to this role, and a cache would show every caller the same rows")
	case r.hasRowSecurity && !p.query.BypassRowSecurity:
		p.found.add("the table has row-level security, and a cache would show every caller every row; if that is meant, set BypassRowSecurity")
	}
}

// use returns the column of that name, on which values then depend. It returns nil if there is none.
func (p *planner) use(name string) *column {
	c := p.relation.column(name)
	if c == nil {
		p.found.add("the table has no column %q", name)
		return nil
	}
	p.used = append(p.used, c)
	return c
}

// matchKey leaves the matches empty unless every part has a column that fits it.
func (p *planner) matchKey() {
	var matches []*match
	before := len(p.found)
	for i, name := range p.query.By {
		name, hasBrackets, isLowered := parseBy(name)
		c := p.use(name)
		if c == nil || p.key == nil {
			continue
		}
		m := &match{part: p.key[i], column: c, dialect: p.db.cfg.Dialect, table: p.table, quoted: p.db.dialect.quote(c.name)}
		m.each = hasBrackets || c.isArray || c.kind == kindJSON || p.anyField(c, field.isList)
		m.fold = (p.query.Fold || isLowered) && m.part.kind == kindText && (c.kind == kindText || c.kind == kindJSON)
		m.check(&p.found)
		scansItself := func(f field) bool { return f.isList() && implements[sql.Scanner](deref(f.typ)) }
		p.found.addIf(!hasBrackets && c.kind == kindText && !c.isArray && p.anyField(c, scansItself),
			"column %q is a list in a form of its own, and a key can stand only for the elements of JSON; if it is that, write %q", c.name, c.name+"[]")
		p.found.addIf(isLowered && !m.fold, "column %q or its part of the key is no text, and so has no letter case", c.name)
		p.found.addIf(p.query.Fold && m.fold && slices.ContainsFunc(matches, func(other *match) bool { return other.fold }),
			"Fold is set, and the key has several texts; in its place, mark those that ignore case in By, as in %q", "lower("+c.name+")")
		p.found.addIf(m.each && slices.ContainsFunc(matches, (*match).isEach), "By has two arrays")
		p.found.addIf(m.fold && m.dialect == outbox.MySQL && !m.each && c.charset == "", "column %q holds bytes, which have no letter case", c.name)
		matches = append(matches, m)
	}
	p.found.addIf(p.query.Fold && p.key != nil && !p.key.hasString(), "Fold is set, and the key has no string")
	if len(p.found) == before {
		p.matches = matches
	}
}

func (m *match) isEach() bool { return m.each }

// anyField reports whether any declaration reads c into a field for which test holds.
func (p *planner) anyField(c *column, test func(field) bool) bool {
	return slices.ContainsFunc(p.siblings, func(d *declaration) bool {
		return slices.ContainsFunc(d.row.fields, func(f field) bool { return test(f) && p.relation.columnOf(f) == c })
	})
}

func (p *planner) matchFields() {
	if p.shape == shapeBatch {
		for _, name := range p.query.Columns {
			p.use(name)
		}
	}
	for _, f := range p.row.fields {
		c := p.relation.columnOf(f)
		if c == nil {
			p.found.addIf(!p.row.isAssociation(f), "the table has no column %q for field %s; name another in its db tag, or write `db:\"-\"`", f.column, f.name)
			continue
		}
		r, err := readingOf(f, c)
		p.found.addIf(err != nil, "%w", err)
		p.readings, p.used = append(p.readings, r), append(p.used, c)
	}
}

func (p *planner) readClause(ctx context.Context, name, text string) (clause, error) {
	c, mistake := readClause(text, p.relation, p.db.cfg.Dialect)
	p.found.addIf(mistake != nil, "%s %w", name, mistake)
	for _, function := range c.calls {
		immutable, err := p.db.dialect.isImmutable(ctx, p.db.primary, function)
		if err != nil {
			return c, err
		}
		p.found.addIf(!immutable, "%s calls %s, which is not known to depend only on its arguments", name, function)
	}
	p.used = append(p.used, c.columns...)
	return c, nil
}

// setConditions leaves out the rows that GORM takes for deleted, unless Where has its own say on that column.
func (p *planner) setConditions(where clause) {
	if len(where.tokens) > 0 {
		p.conditions = []string{"(" + p.query.Where + ")"}
	}
	for _, c := range p.relation.columns {
		isSoft := func(f field) bool { return f.alive != "" }
		if p.shape == shapeBatch || slices.Contains(where.columns, c) || !p.anyField(c, isSoft) {
			continue
		}
		if at := slices.IndexFunc(p.readings, func(r reading) bool { return r.from == c && isSoft(r.field) }); at >= 0 {
			p.conditions = append(p.conditions, p.db.dialect.quote(c.name)+" "+p.readings[at].alive)
		} else {
			p.found.add("the table has soft deletes, so Where must say which rows count, as in %q", c.name+" IS NULL")
		}
	}
}

// setOrder makes the order total, so that the same rows always give the same list. The primary key
// goes in the direction of the last term, since one index can then serve both.
func (p *planner) setOrder(orderBy clause) {
	if p.shape != shapeList {
		return
	}
	direction := ""
	if len(orderBy.tokens) > 0 {
		p.order = []string{p.query.OrderBy}
		terms := split(orderBy.tokens, ",")
		for _, term := range terms { // A number would stand for a place in our own query.
			p.found.addIf(!slices.ContainsFunc(term, func(t token) bool { return t.isName() && p.relation.column(t.text) != nil }), "OrderBy has a term that names no column")
		}
		if len(split(terms[len(terms)-1], "desc")) > 1 {
			direction = " DESC"
		}
	}
	for _, c := range p.relation.identity() {
		p.order, p.used = append(p.order, p.db.dialect.quote(c.name)+direction), append(p.used, c)
	}
}

func (p *planner) checkKey(ctx context.Context) {
	for _, m := range p.matches {
		if err := p.learnSpelling(ctx, m); err != nil {
			p.found.add("trying the texts of column %q: %w", m.column.name, err)
			return
		}
		p.found.addIf(p.holdsBlobs(ctx, m), "column %q holds blobs, which SQLite finds by no text or UUID", m.column.name)
		p.found.addIf(p.holdsTimes(ctx, m), "column %q holds more than a date such as 2006-01-02, and so no key would find its rows", m.column.name)
		p.found.addIf(m.loose && p.query.Filter, "column %q finds a row by several spellings, of which a Filter would know only one", m.column.name)
	}
	if p.shape == shapeRow && p.matches != nil {
		p.checkUnique()
	}
}

// holdsBlobs looks at one row, since a column of SQLite may hold anything, whatever its type.
func (p *planner) holdsBlobs(ctx context.Context, m *match) (isBlob bool) {
	if m.dialect == outbox.SQLite { // An error here is also that of the trial which follows.
		_ = p.db.primary.QueryRowContext(ctx, "SELECT typeof("+m.quoted+") = 'blob' FROM "+m.table+" LIMIT 1").Scan(&isBlob)
	}
	return isBlob && !m.each
}

// holdsTimes is like holdsBlobs. SQLite's drivers write a time.Time with its clock and its zone.
func (p *planner) holdsTimes(ctx context.Context, m *match) (isOther bool) {
	if m.dialect == outbox.SQLite && m.column.isDay {
		_ = p.db.primary.QueryRowContext(ctx, "SELECT "+m.quoted+" IS NOT date("+m.quoted+") FROM "+m.table+" LIMIT 1").Scan(&isOther)
	}
	return isOther
}

func (p *planner) setWatch() {
	w := outbox.Watch{Table: p.query.Table, Cache: p.name}
	isComputed := slices.ContainsFunc(p.matches, func(m *match) bool { return m.keyExpr() != "" })
	for _, m := range p.matches {
		switch expr := m.keyExpr(); {
		case expr != "":
			w.KeyExpr = append(w.KeyExpr, expr)
		case isComputed:
			w.KeyExpr = append(w.KeyExpr, "{"+m.column.name+"}")
		default:
			w.Key = append(w.Key, m.column.name)
		}
		if m.each {
			w.Each = m.column.name
		}
	}
	// A trigger may not see a virtual column change.
	readsAll := p.shape == shapeBatch && len(p.query.Columns) == 0 || slices.ContainsFunc(p.used, func(c *column) bool { return c.virtual })
	if !readsAll {
		w.Columns = slices.Compact(slices.Sorted(slices.Values(mapped(p.used, func(c *column) string { return c.name }))))
	}
	p.watch = w
}
