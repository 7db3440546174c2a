// Package docs_test keeps the manual in step with the code.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/codec/zstd"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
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
		if strings.HasPrefix(page, "docs/") && !strings.Contains(pages["README.md"], "]("+page+")") {
			t.Errorf("the README does not list %s", page)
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

func TestOptionsListsEveryField(t *testing.T) {
	page := files(t, ".md")["docs/options.md"]
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\|")
	for _, config := range []reflect.Type{
		reflect.TypeFor[tiered.Config[int, int]](), reflect.TypeFor[tiered.WarmOptions](),
		reflect.TypeFor[l1.Config](), reflect.TypeFor[l2.Config](),
		reflect.TypeFor[zstd.Config](), reflect.TypeFor[outbox.Config](), reflect.TypeFor[table.Config](), reflect.TypeFor[table.Query](),
		reflect.TypeFor[limiter.Config](), reflect.TypeFor[limiter.MiddlewareConfig](),
		reflect.TypeFor[breaker.Config](), reflect.TypeFor[bloom.Config[int]](), reflect.TypeFor[fallback.Policy[int, int]](),
	} {
		name, _, _ := strings.Cut(config.String(), "[")
		_, section, _ := strings.Cut(page, "## "+name+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		var listed, fields []string
		for _, m := range row.FindAllStringSubmatch(section, -1) {
			listed = append(listed, m[1])
		}
		for field := range config.Fields() {
			fields = append(fields, field.Name)
		}
		slices.Sort(listed)
		if slices.Sort(fields); !slices.Equal(listed, fields) {
			t.Errorf("options.md lists %v for %s, whose fields are %v", listed, name, fields)
		}
	}
}
