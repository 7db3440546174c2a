package journal

import "testing"

// applyUnannounced writes a Clear whose message Redis refuses.
func applyUnannounced(j *Journal) {
	items := []Item{ClearItem}
	w := j.Add(items)
	j.SetEffect(w.Pending(items)[0], new(Effect))
	w.EndFirstAttempt(false)
}

// wantOverdue returns the one item that j has to send.
func wantOverdue(t *testing.T, j *Journal, applied bool) Pending {
	t.Helper()
	list := j.Overdue()
	if len(list) != 1 || (list[0].Effect != nil) != applied {
		t.Fatalf("the journal has %+v, want one item with applied=%t", list, applied)
	}
	return list[0]
}

func TestEffectLastsUntilTheItemIsWrittenAgain(t *testing.T) {
	j := new(Journal)
	applyUnannounced(j)
	first := wantOverdue(t, j, true)
	wantOverdue(t, j, true)

	j.Add([]Item{ClearItem}).EndFirstAttempt(false)
	j.SetEffect(first, new(Effect)) // The reply to the first write comes late.
	wantOverdue(t, j, false)
}
