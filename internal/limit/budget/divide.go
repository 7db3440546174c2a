package budget

import "slices"

// inside returns what is left of f for the members in the table.
func (t *tally) inside(f Fraction) Fraction { return f * (Whole - t.outside) / Whole }

// portion returns the reader's fair share. Every row gets what it needs, up to a level that is the
// same for all, and an equal part of whatever is left. Members that read the same rows agree.
func (t *tally) portion(r Resource, pieces pieceCount) Fraction {
	n := Fraction(len(t.rows))
	pool := Whole - reserve
	if pieces > 0 { // The reserve must not cost a member its only slot.
		pool = max(pool, min(n*Whole/Fraction(pieces), Whole))
	}
	needs := make([]Fraction, n)
	for i, row := range t.rows {
		needs[i] = row.Needs[r]
	}
	level, left := Whole, t.inside(pool)
	for i, need := range slices.Sorted(slices.Values(needs)) {
		if equal := left / (n - Fraction(i)); need > equal {
			level, left = equal, 0
			break
		}
		left -= need
	}
	var before, upTo Fraction
	for _, need := range needs[:t.own+1] {
		before, upTo = upTo, upTo+min(need, level)+left/n
	}
	if pieces == 0 {
		return upTo - before
	}
	// Rounding the running total loses less than one piece in all.
	return (pieces.in(upTo) - pieces.in(before)) * Whole / Fraction(pieces)
}

// in returns the number of whole pieces in f.
func (n pieceCount) in(f Fraction) Fraction { return Fraction(f.Float()*float64(n) + 1e-3) }
