package journal

import "testing"

// applyUnannounced writes a Clear whose message Redis refuses.
func applyUnannounced(j *Journal) {
	items := []Item{ClearItem}
	w := j.Add(items)
	j.SetEffect(w.Pending(items)[0], new(Effect))
	w.EndFirstAttempt(false)
}

// wantOverdue returns the one item that j has for the round.
func wantOverdue(t *testing.T, j *Journal, round uint64, applied bool) Pending {
	t.Helper()
	list := j.Overdue(round)
	if len(list) != 1 || (list[0].Effect != nil) != applied {
		t.Fatalf("round %d has %+v, want one item with applied=%t", round, list, applied)
	}
	return list[0]
}

func TestEffectLastsUntilTheItemIsWrittenAgain(t *testing.T) {
	j := New(new(Order))
	applyUnannounced(j)
	first := wantOverdue(t, j, 0, true)
	wantOverdue(t, j, 1, true)

	j.Add([]Item{ClearItem}).EndFirstAttempt(false)
	j.SetEffect(first, new(Effect)) // The reply to the first write comes late.
	wantOverdue(t, j, 1, false)
}

func TestEffectThatCameTooEarlyIsNotKept(t *testing.T) {
	order := new(Order)
	in, out := New(order), New(order)
	applyUnannounced(in)
	applyUnannounced(out) // It may be rebuilt from a copy that in's message has yet to drop.
	wantOverdue(t, out, 1, false)

	round := order.BeginRound()
	if !in.Remove(wantOverdue(t, in, round, true)) || out.Remove(wantOverdue(t, out, round, true)) {
		t.Fatal("want the first round to deliver the inner cache's write alone")
	}
	order.EndRound(true)
	if !out.Remove(wantOverdue(t, out, order.BeginRound(), false)) {
		t.Error("the second round did not deliver the outer cache's write")
	}
}
