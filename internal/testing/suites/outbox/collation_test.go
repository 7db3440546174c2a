//go:build databases && linux

package outbox_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/collation"
)

// A text's weights are those of its characters in turn, and texts are equal if their weights are.
func TestCharactersThatMySQLTakesForEqualHaveOneClass(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		usual := []string{"utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_unicode_520_ci"}
		if w.Name == mySQL.Name {
			usual = append(usual, "utf8mb4_0900_ai_ci")
		} else {
			usual = append(usual, "utf8mb4_uca1400_ai_ci")
		}
		for kind, names := range map[collation.Kind][]string{
			collation.Usual: usual,
			collation.Any:   {"latin1_swedish_ci", "utf8mb4_german2_ci", "utf8mb4_roman_ci", "utf8mb4_turkish_ci", "utf8mb4_lithuanian_ci"},
		} {
			var values []string
			for r := rune(1); r < 0x20000; r++ {
				if _, known := kind.ClassOf(string(r)); known {
					values = append(values, fmt.Sprintf("(_utf8mb4 X'%x')", string(r)))
				}
			}
			w.exec("CREATE TABLE letters (c varchar(1))", "INSERT INTO letters VALUES "+strings.Join(values, ","))
			for _, name := range names {
				checkClasses(t, kind, name, w.weightsOfLetters(name))
			}
			w.exec("DROP TABLE letters")
		}
	})
}

type weighed struct{ letter, weight string }

func (w *world) weightsOfLetters(collation string) (letters []weighed) {
	charset, _, _ := strings.Cut(collation, "_")
	rows, err := w.db.QueryContext(w.t.Context(), "SELECT c, WEIGHT_STRING(CONVERT(c USING "+charset+") COLLATE "+collation+") FROM letters")
	must(w.t, err)
	defer rows.Close()
	for rows.Next() {
		var l weighed
		must(w.t, rows.Scan(&l.letter, &l.weight))
		letters = append(letters, l)
	}
	must(w.t, rows.Err())
	return letters
}

func checkClasses(t *testing.T, kind collation.Kind, name string, letters []weighed) {
	t.Helper()
	first := map[string]string{"": ""}
	for _, l := range slices.Backward(letters) {
		if l.weight != "" {
			first[l.weight] = l.letter
		}
	}
	for _, l := range letters {
		spelt := "" // It has a letter for each of the weights, if there are such.
		for part := range slices.Chunk([]byte(l.weight), 2) {
			if first[string(part)] == "" {
				spelt = first[l.weight]
				break
			}
			spelt += first[string(part)]
		}
		want, _ := kind.ClassOf(spelt)
		if got, _ := kind.ClassOf(l.letter); got != want {
			t.Errorf("Under %s, %q (%+[2]q) equals %q, and their classes are %q and %q.", name, l.letter, spelt, got, want)
		}
	}
}
