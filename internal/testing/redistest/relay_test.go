package redistest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

func TestRelayPairsRepliesWithRequests(t *testing.T) {
	t.Parallel()
	server := Start(t)
	shout := func(r *Request) {
		if r.Is("get") {
			r.EditReply(func(reply *Reply) { reply.Text = strings.ToUpper(reply.Text) })
		}
	}
	relay := NewRelay(t, server.Addr(), Refuse("ERR no deletes", "del"), shout)
	for _, protocol := range []int{2, 3} {
		ctx := t.Context()
		client := redis.NewClient(&redis.Options{Addr: relay.Addr(), Protocol: protocol})
		defer client.Close()
		cmds, _ := client.Pipelined(ctx, func(p redis.Pipeliner) error {
			p.Set(ctx, "k", "a\r\nb", 0)
			p.Del(ctx, "k")
			p.Get(ctx, "none")
			p.Get(ctx, "k")
			p.MGet(ctx, "k", "none")
			return nil
		})
		want := "[set k a\r\nb: OK del k: ERR no deletes get none: redis: nil get k: A\r\nB mget k none: [a\r\nb <nil>]]"
		if got := fmt.Sprint(cmds); got != want {
			t.Errorf("RESP%d: got %q, want %q", protocol, got, want)
		}

		sub := client.Subscribe(ctx, "one", "two")
		defer sub.Close()
		expect := func(want string) {
			t.Helper()
			if reply, err := sub.Receive(ctx); fmt.Sprint(reply) != want {
				t.Fatalf("RESP%d: received %v, %v, want %s", protocol, reply, err, want)
			}
		}
		expect("subscribe: one")
		expect("subscribe: two")
		server.Do("PUBLISH", "two", "hello")
		_ = sub.Ping(ctx, "there")
		expect("Message<two: hello>")
		expect("Pong<there>")
	}
}

func TestRelayEmulatesOtherServers(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), Start(t)
	relay := NewRelay(t, server.Addr(),
		WithoutInfoFields("run_id"), WithInfoField("role", "other"),
		RefuseAcrossSlots("mget"), RefuseInScripts("ERR not in a script", "publish"))
	client := relay.Client()

	if info := client.Info(ctx).Val(); strings.Contains(info, "run_id") || !strings.Contains(info, "\nrole:other\r\n") {
		t.Errorf("INFO was not edited:\n%s", info)
	}
	script := redis.NewScript(`redis.call('INCR', KEYS[1]) return redis.call('PUBLISH', 'c', 'm')`)
	for _, tc := range []struct {
		cmd  redis.Cmder
		want string
	}{
		{client.MGet(ctx, "a", "b"), "<nil>"},
		{client.Del(ctx, "{x}a", "{x}b"), "<nil>"},
		{client.Del(ctx, "a", "b"), "CROSSSLOT"},
		{client.Eval(ctx, "return 1", []string{"a", "b"}), "CROSSSLOT"},
		{client.Eval(ctx, "return redis.pcall('publish', 'c', 'm').err:len()", nil), "<nil>"},
		{script.Run(ctx, client, []string{"runs"}), "ERR not in a script"},
		{script.EvalSha(ctx, client, []string{"runs"}), "ERR not in a script"},
	} {
		if got := fmt.Sprint(tc.cmd.Err()); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%v: got error %s, want %s", tc.cmd.Args(), got, tc.want)
		}
	}
	if runs := server.Do("GET", "runs"); runs != "2" {
		t.Errorf("the script's write was made %v times, want 2", runs)
	}

	relay.SetEdits()
	other := Start(t)
	relay.Retarget(other.Addr())
	if info := client.Info(ctx).Val(); !strings.Contains(info, other.Info("run_id")) {
		t.Errorf("INFO does not come unedited from the new target:\n%s", info)
	}
}
