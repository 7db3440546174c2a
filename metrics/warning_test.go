package metrics_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/codec/json"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

func TestWarningIsShownWithoutTheValue(t *testing.T) {
	type account struct {
		Name     string
		Password string `json:"-"`
	}
	c := must(tiered.New(tiered.Config[int, account]{
		Name: "accounts", TTL: time.Hour, Codec: json.New[account](),
		Load: func(context.Context, int) (account, error) { return account{"ada", secret}, nil },
	}))
	defer c.Close()
	must(c.Get(t.Context(), 1))

	page := metrics.New(c).Handler()
	if got := statusOf(t, page); got.Status != "notice" || !got.names("the-cache-has-a-warning") {
		t.Errorf("the status is %+v, want a notice of the warning", got)
	}
	for _, accept := range []string{"text/html", "application/json"} {
		if body := get(page, accept).Body.String(); !strings.Contains(body, "Password") || strings.Contains(body, secret) {
			t.Errorf("%s should name the field and not its value:\n%s", accept, body)
		}
	}
}

func TestValueThatCannotBeStoredIsCountedAndItsFieldIsNamed(t *testing.T) {
	type job struct {
		Token  string
		OnDone func()
	}
	c := must(tiered.New(tiered.Config[int, job]{
		Name: "jobs", TTL: time.Hour, L2: newStore(t, redistest.Start(t).Options()),
		Load: func(context.Context, int) (job, error) { return job{secret, func() {}}, nil },
	}))
	defer c.Close()
	must(c.Get(t.Context(), 1))

	collector := metrics.New(c)
	scrape(t, collector).Expect(t, map[string]float64{"unstorable_values_total": 1})
	if body := html(collector.Handler()); !strings.Contains(body, "OnDone") || strings.Contains(body, secret) {
		t.Errorf("the page should name the field and no value:\n%s", body)
	}
}
