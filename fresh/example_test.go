package fresh_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/fresh"
	"github.com/tiercache/tiercache/tiered"
)

// A user who has just written reads strictly, so that any process shows them their write.
func ExampleMiddleware() {
	const userID = 7
	var row atomic.Value // Stands for your database.
	names, err := tiered.New(tiered.Config[int, string]{Name: "names", TTL: time.Hour, Load: func(context.Context, int) (string, error) {
		return row.Load().(string), nil
	}})
	check(err)
	defer names.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("POST /profile", func(w http.ResponseWriter, r *http.Request) {
		row.Store(r.FormValue("name"))
		check(names.Invalidate(r.Context(), userID)) // With an outbox, set Config.Sync instead.
		http.Redirect(w, r, "/profile", http.StatusSeeOther)
	})
	mux.HandleFunc("GET /profile", func(w http.ResponseWriter, r *http.Request) {
		name, err := names.Get(r.Context(), userID)
		check(err)
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, name)
	})
	ownWrites, err := fresh.Middleware(fresh.Config{})
	check(err)
	server := httptest.NewServer(ownWrites(mux))
	defer server.Close()

	browser := server.Client()
	browser.Jar, _ = cookiejar.New(nil)
	response, err := browser.PostForm(server.URL+"/profile", url.Values{"name": {"Ada"}})
	check(err)
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	fmt.Println(string(page))
	// Output: Ada
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
