package replica

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestReadsShareAQuestionThatIsSentAfterTheyBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked int64
		p := &positions{timeout: time.Hour, ask: func(context.Context, *sql.DB) (position, error) {
			asked++
			at := walPosition{offset: asked}
			time.Sleep(time.Second)
			return at, nil
		}}
		const reads = 100
		got := make([]position, reads)
		for i := range got {
			go func() { got[i], _ = p.next(t.Context(), time.Hour) }()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		for i, at := range got {
			if want := (walPosition{offset: int64(min(i+1, 2))}); at != want {
				t.Fatalf("Read %d got %v, want %v.", i, at, want)
			}
		}
		if asked != 2 {
			t.Errorf("%d reads asked %d times, want twice.", reads, asked)
		}
	})
}

func TestLogOfARepeatedReadHasItsCodeAndNoValue(t *testing.T) {
	for text, want := range map[string]string{
		`ERROR: permission denied for table "secret" (SQLSTATE 42501)`: "SQLSTATE 42501",
		"Error 1142 (42000): SELECT command denied for 'secret'":       "Error 1142",
		`sql: Scan error: converting "secret" to an int`:               "an error of type *errors.errorString",
	} {
		if got := kindOf(errors.New(text)); got != want {
			t.Errorf("kindOf(%q) = %q, want %q.", text, got, want)
		}
	}
}

func TestNewNamesEveryMistake(t *testing.T) {
	_, err := New(nil, nil, Config{Wait: -1, Timeout: -1})
	for _, want := range []string{"primary is nil", "replica is nil", "Dialect", "Wait", "Timeout"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("The error is %v, want one with %q.", err, want)
		}
	}
}
