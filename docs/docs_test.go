// Package docs_test keeps the manual in step with the code.
package docs_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	checkout = os.DirFS("..")

	goSnippet = regexp.MustCompile("(?s)```go\n(.*?)```")
	anyCode   = regexp.MustCompile("(?s)```.*?```")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^\w\- ]`)
)

// files returns the text of each file with the given extension, by its path.
func files(t *testing.T, ext string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	err := fs.WalkDir(checkout, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && name != "." && d.Name()[0] == '.' {
			return fs.SkipDir
		}
		if err != nil || d.IsDir() || path.Ext(name) != ext {
			return err
		}
		text, err := fs.ReadFile(checkout, name)
		texts[name] = string(text)
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d %s files: %v", len(texts), ext, err)
	}
	return texts
}

func TestEverySnippetIsCompiledSomewhere(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(squeeze(text) + "\n")
	}
	for page, text := range files(t, ".md") {
		for _, snippet := range goSnippet.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code.String(), squeeze(snippet[1])) {
				t.Errorf("%s has a snippet that is in no Go file:\n%s", page, snippet[1])
			}
		}
	}
}

func TestEveryLinkResolvesAndEveryPageIsListed(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		index, entry := "README.md", page
		if path.Dir(page) == "docs/internals" && path.Base(page) != "README.md" {
			index, entry = "docs/internals/README.md", path.Base(page)
		}
		if strings.HasPrefix(page, "docs/") && !strings.Contains(pages[index], "]("+entry+")") {
			t.Errorf("%s does not list %s", index, page)
		}
		for _, m := range link.FindAllStringSubmatch(anyCode.ReplaceAllString(text, ""), -1) {
			if strings.Contains(m[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(m[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := fs.Stat(checkout, target); err != nil {
				t.Errorf("%s links to %s: %v", page, m[1], err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s links to %s, which is no heading", page, m[1])
			}
		}
	}
}

func anchors(page string) (slugs []string) {
	for _, m := range heading.FindAllStringSubmatch(anyCode.ReplaceAllString(page, ""), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return slugs
}

// options.md leaves the fields to their comments, so each must have one.
func TestOptionsLinksEachConfigAndEachFieldIsDescribed(t *testing.T) {
	page, found := files(t, ".md")["docs/options.md"], 0
	notForUsers := regexp.MustCompile(`^(bench|cmd|examples|internal)/|_test\.go$`)
	isConfig := regexp.MustCompile(`^([A-Z]\w*)?(Config|Options|Policy|Query|Watch)$`)
	for name, text := range files(t, ".go") {
		if notForUsers.MatchString(name) {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.TypeSpec)
			if !ok || !isConfig.MatchString(spec.Name.Name) {
				continue
			}
			found++
			config := file.Name.Name + "." + spec.Name.Name
			if !strings.Contains(page, "[`"+config+"`](../"+name+")") {
				t.Errorf("options.md does not link %s to %s", config, name)
			}
			for node := range ast.Preorder(spec.Type) {
				if fields, ok := node.(*ast.StructType); ok {
					wantComments(t, config, fields)
				}
			}
		}
	}
	if found == 0 {
		t.Fatal("found no type with settings")
	}
}

func wantComments(t *testing.T, config string, fields *ast.StructType) {
	t.Helper()
	for _, field := range fields.Fields.List {
		if field.Doc == nil && field.Comment == nil {
			t.Errorf("the field %v of %s has no comment", field.Names, config)
		}
	}
}
