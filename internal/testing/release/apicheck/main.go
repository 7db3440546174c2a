// Command apicheck decides which of apidiff's incompatible changes matter. It reads
// them from its input, and fails if one breaks the documented API of the old
// release and the changelog does not name it. Run make apicheck.
//
// Usage: apicheck OLD-TREE NEW-TREE
package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: apicheck OLD-TREE NEW-TREE")
	}
	changes, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	breaks, err := unlistedBreaks(os.Args[1], os.Args[2], string(changes))
	if err != nil {
		log.Fatal(err)
	}
	if len(breaks) > 0 {
		log.Fatalf("These changes break the documented API. Undo each, or list it in CHANGELOG.md by this name:\n%s", strings.Join(breaks, "\n"))
	}
}

// unlistedBreaks returns the changes that matter, each after the name by which to list it.
func unlistedBreaks(oldTree, newTree, changes string) ([]string, error) {
	// The old manual counts, or a name could leave together with its passage.
	oldManual, err1 := readManual(oldTree)
	newManual, err2 := readManual(newTree)
	listed, err3 := addedToChangelog(oldTree, newTree)
	module, packages, err4 := loadPublicPackages(oldTree)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	documented := documentedAPI(module, packages, oldManual+newManual)

	var breaks []string
	for line := range strings.Lines(changes) {
		change := strings.TrimPrefix(strings.TrimSpace(line), "- ")
		if name, matters := documented.affectedBy(change); matters && !strings.Contains(listed, "`"+name+"`") {
			breaks = append(breaks, fmt.Sprintf("`%s`\t%s", name, change))
		}
	}
	return slices.Compact(breaks), nil
}

// readManual returns the pages that are written for users.
func readManual(tree string) (string, error) {
	pages, err := filepath.Glob(filepath.Join(tree, "docs", "*.md"))
	if err != nil {
		return "", err
	}
	var manual strings.Builder
	for _, page := range append(pages, filepath.Join(tree, "README.md")) {
		if name := filepath.Base(page); name == "architecture.md" || name == "format.md" {
			continue
		}
		text, err := os.ReadFile(page)
		if err != nil {
			return "", err
		}
		manual.Write(text)
	}
	return manual.String(), nil
}

// addedToChangelog leaves out the old release's lines, which are about earlier changes.
func addedToChangelog(oldTree, newTree string) (string, error) {
	old, err := os.ReadFile(filepath.Join(oldTree, "CHANGELOG.md"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	current, err := os.ReadFile(filepath.Join(newTree, "CHANGELOG.md"))
	oldLines := strings.Split(string(old), "\n")
	added := slices.DeleteFunc(strings.Split(string(current), "\n"), func(line string) bool { return slices.Contains(oldLines, line) })
	return strings.Join(added, "\n"), err
}
