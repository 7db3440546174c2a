package main

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestDoctorLeavesNothingAndDisturbsNobody(t *testing.T) {
	server, orders, op := setUp(t)
	orders.load("1")
	keys, gaps := server.Do("DBSIZE"), orders.Stats().L2.FeedGaps
	op.run("doctor").want(0, "ok identity", "warning eviction There is no maxmemory", "latency", "ok commands", "ok trial", "0 failures")
	if server.Do("DBSIZE") != keys || orders.Stats().L2.FeedGaps != gaps || !orders.has("1") {
		t.Errorf("afterwards, Redis has the keys %q and the service has %d more gaps", server.Do("KEYS", "*"), orders.Stats().L2.FeedGaps-gaps)
	}
}

// This also keeps the doctor's list in step with the manual's.
func TestDoctorNamesEachMissingPermission(t *testing.T) {
	t.Parallel()
	server, acl := redistest.Start(t), harness.DocumentedACL(t)
	op := operator{t: t, url: "redis://app:secret@" + server.Addr()}
	for _, rule := range acl {
		command, isCommand := strings.CutPrefix(rule, "+")
		if !isCommand {
			continue
		}
		harness.SetUser(server, append(acl, "-"+command)...)
		status := 1
		if slices.Contains([]string{"info", "pubsub|numsub"}, command) {
			status = 0
		}
		op.run("doctor").want(status, "may not run "+command+".", "ACL SETUSER app "+rule)
		if left := server.Do("KEYS", "*").([]any); len(left) > 0 {
			t.Fatalf("without %s, the doctor left %q", command, left)
		}
	}
	harness.SetUser(server, append(acl, "resetchannels", "resetkeys")...)
	op.run("doctor").want(1, "ACL SETUSER app &tc:feed:*", "ACL SETUSER app ~tc:*", "2 failures", "Run doctor again")
}

func TestDoctorJudgesSettings(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "64mb")
	op := operator{t: t, url: server.Addr()}
	op.run("doctor").want(0, "warning eviction The policy is noeviction", "allkeys-lru")
	server.Do("CONFIG", "SET", "maxmemory", 1)
	op.run("doctor").want(1, "out of memory")
	server.Do("CONFIG", "SET", "maxmemory", "64mb", "maxmemory-policy", "allkeys-lfu", "min-replicas-to-write", 1)
	op.run("doctor").want(1, "ok eviction", "min-replicas-to-write is 1", "too few replicas")
	server.Do("REPLICAOF", strings.Split(server.Addr(), ":")[0], strings.Split(redistest.Start(t).Addr(), ":")[1])
	op.run("doctor").want(1, "failure identity", "Connect to the master")
	op.run("caches").want(1, "Connect to the master")
	server.Kill()
	if d := decode[diagnosis](op.run("doctor", "--json").want(1)); d.Failures != 1 || d.Findings[0].Check != "connection" {
		t.Errorf("the diagnosis of a dead server is %+v", d)
	}
}

func TestDoctorOnOtherServers(t *testing.T) {
	for want, test := range map[string]struct {
		edits  []redistest.Edit
		status int
	}{
		"The server does not have eval, evalsha": {[]redistest.Edit{redistest.Refuse("ERR unknown command", "eval"), redistest.Refuse("ERR unknown command", "evalsha")}, 1},
		"warning identity":                       {[]redistest.Edit{redistest.WithoutInfoFields("run_id", "master_replid")}, 0},
		"PUBLISH fails inside a script":          {[]redistest.Edit{redistest.RefuseInScripts("ERR another slot", "PUBLISH")}, 0},
		"the store cannot use this server":       {[]redistest.Edit{redistest.Refuse("ERR unknown command", "info"), redistest.Refuse("ERR unknown command", "pubsub")}, 1},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			relay := redistest.NewRelay(t, redistest.Start(t).Addr(), test.edits...)
			operator{t: t, url: relay.Addr()}.run("doctor", "--timeout=3s").want(test.status, want)
		})
	}
}

func TestDoctorWarnsOfDistance(t *testing.T) {
	t.Parallel()
	link := redistest.NewLink(t, redistest.Start(t).Addr())
	link.SetDistance(30 * time.Millisecond)
	operator{t: t, url: link.Addr()}.run("doctor").want(0, "warning latency", "raise l2.Config.Timeout")
}

func TestDoctorDoesNotBlameTheURLOfAServerThatStopsAnswering(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("CLIENT", "PAUSE", 600_000, "WRITE")
	operator{t: t, url: server.Addr()}.run("doctor", "--timeout=300ms").want(1, "did not answer within 300ms", "paused")
}

// To redis-cli, a lone word before the host is the password. To go-redis it is a user, who is never logged in.
func TestLoneWordBeforeTheHostIsNotPrintedAsAUser(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	op := operator{t: t, url: "redis://" + password + "@" + server.Addr()}
	server.Do("ACL", "SETUSER", "default", "-zadd")
	op.run("doctor").want(1, "ACL SETUSER default +zadd")
	server.Do("CONFIG", "SET", "requirepass", password)
	op.run("doctor").want(1, "NOAUTH", "colon")
}

func TestInterruptedDoctorDeletesItsKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	relay := redistest.NewRelay(t, server.Addr(), func(r *redistest.Request) {
		if r.Is("hset") {
			interrupt()
		}
	})
	// The client outlives the interrupt here, so that a slow machine cannot use up the grace.
	s := must((&target{Redis: relay.Addr(), Timeout: time.Minute}).open(t.Context()))
	defer s.Close()
	s.diagnose(ctx)
	if left := server.Do("KEYS", "*").([]any); ctx.Err() == nil || len(left) > 0 {
		t.Errorf("the doctor's context has the error %v, and it left %q", ctx.Err(), left)
	}
}
