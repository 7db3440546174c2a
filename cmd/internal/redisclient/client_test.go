package redisclient_test

import (
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/cmd/internal/redisclient"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

// reach checks that each address works, and stops working while its link is cut.
func reach(t *testing.T, addrs ...string) {
	t.Helper()
	for _, addr := range addrs {
		for _, link := range []*redisclient.Link{nil, new(redisclient.Link)} {
			c, err := redisclient.New(t.Context(), addr, redisclient.Options{Link: link})
			if err != nil {
				t.Fatalf("New(%q): %v", addr, err)
			}
			// In a Cluster, these keys have different masters.
			works := func() bool {
				return c.Redis.Set(t.Context(), "a", 1, 0).Err() == nil && c.Redis.Set(t.Context(), "b", 1, 0).Err() == nil
			}
			if !works() || strings.Contains(c.Name, "hunter2") {
				t.Errorf("%s, named %s, does not work or shows its password", addr, c.Name)
			}
			if link != nil && addr == addrs[0] {
				if link.Cut(); works() {
					t.Errorf("%s works with its link cut", addr)
				}
				link.Mend()
				redistest.Eventually(t, addr+" to work again", works)
			}
			_ = c.Redis.Close()
		}
	}
}

func TestSpellingsOfAServer(t *testing.T) {
	tcp, unix := redistest.Start(t).Addr(), redistest.StartUnix(t).Addr()
	port := tcp[strings.LastIndex(tcp, ":"):]
	guarded := redistest.Start(t, "--requirepass", "hunter2/@").Addr()
	reach(t, tcp, port, port[1:], "localhost"+port, "redis://"+tcp+"/2?dial_timeout=9s", "REDIS://"+tcp+"/",
		"redis://:hunter2%2F%40@"+guarded, "default:hunter2%2F@@"+guarded, unix, "unix://"+unix+"?db=1", "unix:"+unix)
	reach(t, "rediss://"+redistest.StartTLS(t).Addr()+"?skip_verify=true")
}

func TestBadAddressesNameTheCauseAndNoPassword(t *testing.T) {
	addr := redistest.Start(t).Addr()
	for addr, want := range map[string]string{
		"http://u:hunter2@" + addr:                                        "scheme",
		"redis://u:hunter2@" + addr + "/x":                                "database number",
		"redis://u:hunter2@" + addr + "x":                                 "port",
		"redis://" + addr + "?pool_size=99999999999":                      "pool_size is 99999999999",
		"redis://" + addr + "?read_buffer_size=99999999999":               "read_buffer_size",
		"redis://:/hunter2@" + addr:                                       "percent-encode",
		"redis://:?hunter2@" + addr:                                       "percent-encode",
		"redis://:#hunter2@" + addr:                                       "percent-encode",
		"redis://" + addr + "?pasword=hunter2":                            "pasword",
		"redis://:hunter2@" + addr + "?master_name=m&route_randomly=true": "replicas",
		addr + "," + addr:                                                 "addr=",
	} {
		if _, err := redisclient.New(t.Context(), addr, redisclient.Options{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("New(%q) = %v, want %q and no password", addr, err, want)
		}
	}
}
