package journal_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/tiercache/tiercache/internal/redis/journal"
)

// failedWrite adds a key whose first attempt at delivery has failed.
func failedWrite(j *journal.Journal, key string) journal.Pending {
	item := journal.Item{Kind: journal.Drop, Text: key}
	w := j.Add([]journal.Item{item})
	w.EndFirstAttempt(false)
	return w.Pending([]journal.Item{item})[0]
}

// flush starts to wait for the writes so far. It returns a function that
// reports whether the wait is over, without letting any time pass.
func flush(t *testing.T, j *journal.Journal) (done func() bool) {
	seq, result := j.LastSeq(), make(chan bool, 1)
	go func() { result <- j.AwaitDelivery(t.Context(), seq) }()
	return func() bool {
		synctest.Wait()
		return len(result) == 1 && <-result
	}
}

func TestAwaitDeliveryEndsWithTheLastEarlierWriteAndIgnoresLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := new(journal.Journal)
		a, b := failedWrite(j, "a"), failedWrite(j, "b")
		done := flush(t, j)
		failedWrite(j, "b")
		failedWrite(j, "c")

		j.Remove(a)
		if done() {
			t.Fatal("the wait ended while b was undelivered")
		}
		if j.Remove(b) || !j.Holds(b.Item) {
			t.Error("the acknowledgement of b covered its second write too")
		}
		if !done() {
			t.Error("the wait went on for later writes")
		}
	})
}

func TestAwaitDeliveryWaitsForTheClearThatReplacedItsWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := new(journal.Journal)
		a := failedWrite(j, "a")
		done := flush(t, j)
		failedWrite(j, "b")
		j.Collapse(1, true)
		j.Remove(a)
		if done() || j.Await(t.Context(), a.Item) {
			t.Fatal("a counts as delivered before the Clear is")
		}
		j.Remove(j.Overdue()[0])
		if !done() {
			t.Error("the wait went on after the Clear was delivered")
		}
	})
}

func TestAwaitDeliveryFailsOnlyIfSomethingIsUndelivered(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	j := new(journal.Journal)
	a := failedWrite(j, "a")
	if j.AwaitDelivery(ctx, j.LastSeq()) {
		t.Error("AwaitDelivery = true with a undelivered")
	}
	j.Remove(a)
	if !j.AwaitDelivery(ctx, j.LastSeq()) {
		t.Error("AwaitDelivery = false for an empty journal")
	}
}
