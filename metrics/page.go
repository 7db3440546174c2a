package metrics

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"io"
	"net/url"
	"strings"
	"sync"
	"time"
)

// runbookParameter in the query asks for the runbook. A path of its own would not
// reach a handler that is mounted at one exact path.
const runbookParameter = "runbook"

// The page is drawn on the server. Its script only fetches it again.
var (
	//go:embed page/*.tmpl
	pageFiles embed.FS
	//go:embed page/status.css
	pageCSS string
	//go:embed page/status.js
	pageJS string
	// The program in the directory runbook writes this from docs/runbook.md.
	//
	//go:embed page/runbook.html
	runbookHTML string

	templates = sync.OnceValue(func() *template.Template {
		funcs := template.FuncMap{
			"number": number, "percent": percent,
			"css": func() template.CSS { return template.CSS(pageCSS) },
			"js":  func() template.JS { return template.JS(pageJS) },
		}
		return template.Must(template.New("").Funcs(funcs).ParseFS(pageFiles, "page/*.tmpl"))
	})

	// contentPolicy allows the page its own style and script, and nothing else.
	contentPolicy = "default-src 'none'; style-src " + hashSource(pageCSS) + "; script-src " + hashSource(pageJS) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

type page struct {
	Process   process
	Time      string
	ShowsKeys bool
	// Status and Summary are those of the cache that needs the most attention.
	Status, Summary string
	Runbook         string // Its address.
	Caches          []section
}

// section is one cache's part of the page.
type section struct {
	*report
	Path   []stage
	Beside []box
	Charts []chart
}

// writePage and writeRunbook keep the request's query in their links to each other,
// since a proxy may need it to find this process.
func writePage(w io.Writer, self process, reports []*report, showsKeys bool, query url.Values) error {
	p := page{Process: self, ShowsKeys: showsKeys, Time: time.Now().Format("15:04:05 MST"), Status: "empty"}
	p.Runbook = "?" + strings.TrimPrefix(query.Encode()+"&"+runbookParameter, "&")
	var worst *report
	for _, r := range reports {
		if worst == nil || r.level > worst.level {
			worst, p.Status, p.Summary = r, r.Status, r.Name+": "+r.Summary
		}
		p.Caches = append(p.Caches, section{r, r.seen.path(), r.besidePath(), r.seen.charts()})
	}
	return templates().ExecuteTemplate(w, "status.html.tmpl", p)
}

func writeRunbook(w io.Writer, query url.Values) error {
	query.Del(runbookParameter)
	return templates().ExecuteTemplate(w, "runbook.html.tmpl", struct {
		StatusPage string
		Text       template.HTML
	}{"?" + query.Encode(), template.HTML(runbookHTML)})
}
