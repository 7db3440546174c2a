package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	fsys, dir := fstest.MapFS{}, t.TempDir()
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	if err := os.CopyFS(dir, fsys); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOnlyUnlistedBreaksOfTheDocumentedAPIMatter(t *testing.T) {
	old := tree(t, map[string]string{
		"go.mod":                "module example.com/m\ngo 1.26\n",
		"README.md":             "Call `far.New` and `Store.Get`, check for `ErrGone`, and read `Filter` and `Stats().Chain`. A Chain is prose.",
		"docs/architecture.md":  "`near.Store` and `near.Chain`",
		"CHANGELOG.md":          "`far.Config.Size` was new.\n",
		"internal/seam/seam.go": "package seam\ntype Link struct{ N int }",
		"near/near.go":          "package near\ntype Store struct{}\ntype Filter struct{}\ntype Chain struct{}\nfunc Late() {}\nvar ErrGone error",
		"spare/spare.go":        "package spare\nfunc Spare() {}",
		"far/far.go": `package far
			import "example.com/m/internal/seam"
			var ErrGone error
			type Config struct{ Size, Listed int }
			type Store[V any] struct{}
			type Stats struct{ States map[string][]State; Filter int }
			type State int
			const Open State = 1
			func New(Config) *Store[int] { return nil }
			func (*Store[V]) Stats() Stats { return Stats{} }
			func (*Store[V]) Attach(seam.Link) {}`,
	})
	current := tree(t, map[string]string{
		"README.md":    "Call `Late`.",
		"CHANGELOG.md": "`far.Config.Listed` is gone from `far.Config`.\n`far.Config.Size` was new.\n",
	})
	cases := map[string]string{ // The name to list, or none.
		"./far.New: removed":                          "far.New",
		"./far.ErrGone: removed":                      "far.ErrGone",
		"./far.Config.Size: changed from int to bool": "far.Config.Size",
		"./far.(*Store[V]).Stats: removed":            "far.Store.Stats",
		"./far.Stats.States: removed":                 "far.Stats.States",
		"./far.Open: value changed from 1 to 2":       "far.Open",
		"./near.ErrGone: removed":                     "near.ErrGone",
		"./near.Late: removed":                        "near.Late",
		"package example.com/m/far: removed":          "far",
		"something new: removed":                      "something new",
		"./far.Config.Listed: removed":                "",
		"./far.(*Store[V]).Attach: removed":           "",
		"./internal/seam.Link.N: removed":             "",
		"./near.Store: removed":                       "",
		"./near.Filter: removed":                      "",
		"./near.Chain: removed":                       "",
		"package example.com/m/spare: removed":        "",
	}
	var changes strings.Builder
	for change := range cases {
		changes.WriteString("- " + change + "\n")
	}
	breaks, err := unlistedBreaks(old, current, changes.String())
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, line := range breaks {
		name, change, _ := strings.Cut(line, "\t")
		got[change] = strings.Trim(name, "`")
	}
	for change, want := range cases {
		if got[change] != want {
			t.Errorf("%q is to be listed as %q, want %q", change, got[change], want)
		}
	}
}
