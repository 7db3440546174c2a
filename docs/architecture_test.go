package docs_test

import (
	"path"
	"regexp"
	"strings"
	"testing"
)

// testMention matches a test's name and, if the name is a link's text, its target.
var testMention = regexp.MustCompile("\\b(Test[A-Z]\\w*)(?:`?\\]\\(([^)\\s]+)\\))?")

func TestArchitectureLinksEachTestToTheFileThatHasIt(t *testing.T) {
	code := files(t, ".go")
	mentions := testMention.FindAllStringSubmatch(files(t, ".md")["docs/internals/architecture.md"], -1)
	if len(mentions) == 0 {
		t.Fatal("architecture.md names no test")
	}
	for _, m := range mentions {
		name, target := m[1], m[2]
		if target == "" {
			t.Errorf("architecture.md names %s without a link to its file", name)
		} else if !strings.Contains(code[path.Join("docs/internals", target)], "\nfunc "+name+"(t *testing.T)") {
			t.Errorf("architecture.md links %s to %s, which has no such test", name, target)
		}
	}
}

func TestArchitectureNamesEveryPackageOfTheLibrary(t *testing.T) {
	page := files(t, ".md")["docs/internals/architecture.md"]
	// The page names these as wholes.
	whole := regexp.MustCompile(`^(bench|cmd|docs|examples|metrics|internal/testing/suites)/`)
	missing := map[string]bool{}
	for file := range files(t, ".go") {
		if dir := path.Dir(file); !whole.MatchString(file) && !strings.Contains(file, "testdata/") && !strings.Contains(page, dir) {
			missing[dir] = true
		}
	}
	for dir := range missing {
		t.Errorf("architecture.md does not name %s", dir)
	}
}
