package outbox_test

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/fresh"
)

// serve starts a site whose writes are redirected to the page at elsewhere.
func (p *process) serve(elsewhere string) (address string) {
	box, mux := p.box, http.NewServeMux()
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		tx, err := p.w.db.BeginTx(ctx, nil)
		check(err)
		n, _ := strconv.Atoi(r.FormValue("name"))
		_, err = tx.ExecContext(ctx, "UPDATE users SET name = '"+strconv.Itoa(n)+"' WHERE id = 1")
		check(err)
		if elsewhere == "" {
			check(tx.Commit())
			check(box.Sync(ctx))
			_, _ = io.WriteString(w, p.read(1))
			return
		}
		check(tx.Commit())
		http.Redirect(w, r, elsewhere, http.StatusSeeOther)
	})
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		name, err := p.users.Get(r.Context(), 1)
		check(err)
		_, _ = io.WriteString(w, name)
	})
	ownWrites, err := fresh.Middleware(fresh.Config{Sync: box.Sync})
	check(err)
	server := httptest.NewServer(ownWrites(mux))
	p.w.t.Cleanup(server.Close)
	return server.URL
}

// No relay runs, so only Sync can bring the write.
func TestUserSeesTheirWriteInTheResponseAndInAnotherProcess(t *testing.T) {
	w := onAny(t)
	w.outlastStalls()
	w.install(usersWatch)
	first := w.start(options{stopped: true}).awaitRedis().serve("")
	second := w.start(options{stopped: true}).awaitRedis().serve(first)
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar}
	defer browser.CloseIdleConnections()
	for n := range 10 {
		response, err := browser.PostForm([]string{first, second}[n%2], url.Values{"name": {strconv.Itoa(n)}})
		must(t, err)
		page, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); string(page) != strconv.Itoa(n) {
			t.Fatalf("After write %d, the user saw %q, %v.", n, page, err)
		}
	}
}
