package main

import (
	"crypto/tls"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
)

// tryEveryCommand expects a Redis on which client's service is the only one.
func tryEveryCommand(t *testing.T, client redis.UniversalClient, op operator, flags ...string) {
	t.Helper()
	run := func(args ...string) outcome { return op.run(append(args, flags...)...) }
	orders := startService(t, client, "orders")
	startService(t, client, "users")
	must(orders.store.Limiter("db", limiter.Config{Rate: 500}))
	await, stop := op.start(append([]string{"watch"}, flags...)...)
	await("listening")

	orders.load("a", "b", "c", "d", "e") // On a Cluster, each master has some.
	run("doctor").want(0, "0 failures", "Two stores shared")
	run("caches").want(0, "orders never none users never none")
	run("inspect", "orders", "b", "--value").want(0, "fresh", "row b")
	run("invalidate", "orders", "a", "b", "c").want(0, "an entry for 3")
	orders.awaitLossOf("a", "b", "c")
	run("invalidate-tags", "orders", "tag d").want(0)
	orders.awaitLossOf("d")
	run("clear", "orders", "--yes").want(0)
	orders.awaitLossOf("e")
	run("budget", "override", "db", "--rate=7").want(0)
	run("budget").want(0, "Override rate 7/s")
	await("orders  clear")
	if status := stop(); status != 0 {
		t.Errorf("watch exited with %d", status)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := redistest.StartTLS(t)
	conn := must(tls.Dial("tcp", server.Addr(), server.Options().TLSConfig))
	defer conn.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	noError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: conn.ConnectionState().PeerCertificates[0].Raw}), 0o600))

	op, plain := operator{t: t, url: "rediss://" + server.Addr()}, operator{t: t, url: server.Addr()}
	op.run("caches").want(1, "--tls-ca")
	op.run("caches", "--tls-ca", "/dev/zero").want(2, "over 16 MiB")
	op.run("caches", "--tls-cert", "main.go", "--tls-key", "/dev/zero").want(2, "over 16 MiB")
	op.run("caches", "--tls-ca", "main.go").want(2, "no certificate")
	plain.run("caches").want(1, "rediss://")
	operator{t: t, url: "rediss://" + redistest.Start(t).Addr()}.run("caches", "--timeout=300ms").want(1, "starts with redis://")
	plain.run("caches", "--tls-ca", authority).want(2, "rediss://")
	tryEveryCommand(t, server.Client(), op, "--tls-ca", authority)
}

func TestClientCertificate(t *testing.T) {
	t.Parallel()
	server := redistest.StartTLS(t)
	setting := func(name string) string {
		return filepath.Clean(server.Do("CONFIG", "GET", name).([]any)[1].(string))
	}
	certificate, key := setting("tls-cert-file"), setting("tls-key-file")
	server.Do("CONFIG", "SET", "tls-ca-cert-file", certificate, "tls-auth-clients", "yes")
	op := operator{t: t, url: "rediss://" + server.Addr()}
	op.run("caches", "--tls-ca", certificate).want(1, "--tls-cert")
	op.run("caches", "--tls-ca", certificate, "--tls-cert", certificate, "--tls-key", key).want(0, "No cache")
}

func TestUserWithTheDocumentedACLAndScanOnAnotherDatabase(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	harness.SetUser(server, append(harness.DocumentedACL(t), ">"+password, "+scan", "+select")...)
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), DB: 3})
	t.Cleanup(func() { _ = client.Close() })
	op := operator{t: t, url: "redis://app:" + password + "@" + server.Addr() + "/3"}
	tryEveryCommand(t, client, op)
	if calls := server.Info("cmdstat_keys"); calls != "" {
		t.Errorf("KEYS was tried: %s", calls)
	}

	harness.SetUser(server, "-scan")
	op.run("invalidate", "orders", "a").want(0)
	op.run("invalidate", "order", "a").want(1, `no cache named "order"`, "'scan'")
	op.url = strings.Replace(op.url, password, password+"3", 1)
	op.run("caches").want(1, "WRONGPASS", "Check the user and the password")
}

func TestServerThatRepeatsThePasswordInAnError(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.NewRelay(t, server.Addr(), redistest.Refuse("ERR unknown command 'hello'", "hello"),
		redistest.Refuse("ERR unknown command 'auth', with args beginning with: '"+password+"'", "auth"))
	op := operator{t: t, url: "redis://:" + password + "@" + relay.Addr()}
	op.run("caches").want(1, "unknown command 'auth'")
	op.run("doctor").want(1, "unknown command 'auth'")
}
