//go:build monitoring

package report_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/cmd/demo/internal/drill"
	"github.com/tiercache/tiercache/cmd/demo/internal/report"
	"github.com/tiercache/tiercache/internal/testing/browsertest"
)

func TestPagesCanBeReadOnAPhone(t *testing.T) {
	tab := browsertest.Start(t)
	tab.Resize(browsertest.Phone)
	openOnPhone(t, tab, func(w io.Writer) error { return report.HTML(w, nil, []drill.Comparison{outage()}) })
	if !strings.Contains(tab.Text(), "(this library)") {
		t.Errorf("no column is marked as ours:\n%s", tab.Text())
	}
	for _, solo := range solos() {
		openOnPhone(t, tab, solo.HTML)
	}
}

func openOnPhone(t *testing.T, tab *browsertest.Tab, write func(io.Writer) error) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := write(w); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	tab.Open(server.URL)
	if got := tab.Eval("document.documentElement.scrollWidth"); got != float64(browsertest.Phone) {
		t.Errorf("the page is %v pixels wide", got)
	}
	if got := tab.Eval(`[...document.querySelectorAll("svg text")].filter((label) => {
		const box = label.getBoundingClientRect();
		return box.height < 11 || box.left < 0;
	}).map((label) => label.textContent).join()`); got != "" {
		t.Errorf("these labels are too small, or cut off: %v", got)
	}
}
