package main

import (
	"cmp"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// probe is one use of a command that the store needs.
type probe struct {
	name string // As an ACL spells it.
	args []any
	// creates says that it makes a key, so it is tried only if keys can be deleted.
	creates bool
	// without says what the store loses if it lacks the command. It is empty if the
	// store cannot do without.
	without string
}

// probes has each command of the ACL in docs/redis.md, apart from SUBSCRIBE. DEL is the
// first. Those that create keys come just before the last, which deletes them.
func probes(keyPrefix, channel string) []probe {
	text, hash, set, missing := keyPrefix+"text", keyPrefix+"hash", keyPrefix+"set", keyPrefix+"missing"
	const script = "return 1"
	return []probe{
		{name: "del", args: []any{missing}},
		{name: "ping"},
		{name: "time"},
		{name: "info", without: "each lost connection counts as a restart, and the eviction policy could not be checked"},
		{name: "publish", args: []any{channel, ""}},
		{name: "pubsub|numsub", args: []any{channel}, without: "each round trip ends with an INFO"},
		{name: "eval", args: []any{script, 1, missing}},
		{name: "evalsha", args: []any{fmt.Sprintf("%x", sha1.Sum([]byte(script))), 1, missing}},
		{name: "get", args: []any{missing}},
		{name: "mget", args: []any{missing}},
		{name: "exists", args: []any{missing}},
		{name: "getrange", args: []any{missing, 0, 1}},
		{name: "setrange", args: []any{missing, 0, ""}},
		{name: "strlen", args: []any{missing}},
		{name: "bitop", args: []any{"or", missing, missing}},
		{name: "rename", args: []any{missing, text}},
		{name: "pttl", args: []any{missing}},
		{name: "pexpire", args: []any{missing, 1}},
		{name: "hmget", args: []any{missing, "field"}},
		{name: "hdel", args: []any{missing, "field"}},
		{name: "hexists", args: []any{missing, "field"}},
		{name: "hlen", args: []any{missing}},
		{name: "zcard", args: []any{missing}},
		{name: "zscore", args: []any{missing, "member"}},
		{name: "zpopmin", args: []any{missing}},
		{name: "zrangebyscore", args: []any{missing, 0, 1}},
		{name: "set", args: []any{text, "", "px", 60_000}, creates: true},
		{name: "append", args: []any{text, "a"}, creates: true},
		{name: "setbit", args: []any{text, 0, 1}, creates: true},
		{name: "hset", args: []any{hash, "field", ""}, creates: true},
		{name: "zadd", args: []any{set, 0, "member"}, creates: true},
		{name: "del", args: []any{text, hash, set}, creates: true},
	}
}

func (m *masterCheck) try(ctx context.Context, p probe) error {
	var command []any
	for word := range strings.SplitSeq(p.name, "|") {
		command = append(command, word)
	}
	err := m.Do(ctx, append(command, p.args...)...).Err()
	if errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "no such key") || redis.HasErrorPrefix(err, "NOSCRIPT") {
		return nil // The command ran.
	}
	return err
}

// trySubscribe listens to the real feed, which disturbs nobody.
func (m *masterCheck) trySubscribe(ctx context.Context) error {
	feed := m.Subscribe(ctx)
	defer feed.Close()
	if err := feed.Subscribe(ctx, m.server.feed()); err != nil {
		return err
	}
	_, err := feed.ReceiveTimeout(ctx, m.server.timeout)
	return err
}

// checkCommands tries each command. It publishes only on a channel of its own, because
// the services would take a strange message on the feed for a gap.
func (m *masterCheck) checkCommands(ctx context.Context, keyPrefix, channel string) []finding {
	refused := refusals{prefix: m.server.prefix}
	if options := m.Options(); options.Password != "" {
		// Otherwise go-redis logs in as nobody, and the name may be a password in redis-cli's form.
		refused.user = options.Username
	}
	refused.add(probe{name: "subscribe"}, m.trySubscribe(ctx))
	if m.inCluster {
		refused.add(probe{name: "asking"}, m.try(ctx, probe{name: "asking"}))
	}
	canDelete := true
	for _, p := range probes(keyPrefix, channel) {
		if p.creates && !canDelete {
			continue
		}
		if ctx.Err() != nil && p.name != "del" {
			continue
		}
		err := m.try(context.WithoutCancel(ctx), p) // An interrupt must not leave keys behind.
		if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
			return append(refused.findings(), m.server.unreachable(err))
		}
		canDelete = canDelete && (p.name != "del" || err == nil)
		refused.add(p, err)
	}
	if len(refused.groups) == 0 {
		return []finding{{Status: passed, Check: "commands", Detail: "Every command that the store uses is allowed."}}
	}
	findings := refused.findings()
	if !canDelete {
		findings = append(findings, finding{
			Status: warning, Check: "commands", Detail: "Those that make a key were not tried, since it could not be deleted.", Advice: "Run doctor again once del works.",
		})
	}
	return findings
}

// refusals groups the commands that failed by their cause, so that one cause is one finding.
type refusals struct {
	prefix, user string
	groups       []refusalGroup
}

type refusalGroup struct {
	refusal
	commands []string
}

type refusal struct {
	cause, advice string
	without       string
	needsGrant    bool // The advice is to be followed by the commands.
}

func (r *refusals) add(p probe, err error) {
	if err == nil {
		return
	}
	why := r.explain(err)
	why.without = p.without
	for i := range r.groups {
		if r.groups[i].refusal == why {
			r.groups[i].commands = append(r.groups[i].commands, p.name)
			return
		}
	}
	r.groups = append(r.groups, refusalGroup{why, []string{p.name}})
}

func (r *refusals) explain(err error) refusal {
	grant := "Run on the server: ACL SETUSER " + key(cmp.Or(r.user, "default")).String()
	_, moved := redis.IsMovedError(err)
	switch text := err.Error(); {
	case isDenial(err) && strings.Contains(text, "to run the"):
		return refusal{cause: "The user may not run", advice: grant, needsGrant: true}
	case isDenial(err) && strings.Contains(text, "channel"):
		return refusal{cause: "The user may not use the feed's channels, for", advice: grant + " &" + r.prefix + ":feed:*"}
	case isDenial(err):
		return refusal{cause: "The user may not use the keys under the prefix, for", advice: grant + " ~" + r.prefix + ":*"}
	case redis.HasErrorPrefix(err, "unknown"):
		return refusal{cause: "The server does not have", advice: "Remove any rename-command for it. A proxy may lack it too; connect to Redis 7 or later, or Valkey."}
	case redis.IsOOMError(err):
		return refusal{cause: "Redis is out of memory, and refuses", advice: "Raise maxmemory, or set maxmemory-policy allkeys-lru."}
	case redis.IsReadOnlyError(err):
		return refusal{cause: "The server is a replica, and refuses", advice: "Connect to the master."}
	case redis.IsNoReplicasError(err):
		return refusal{cause: "The master has too few replicas, and refuses", advice: "Bring its replicas back, or set min-replicas-to-write 0."}
	case redis.HasErrorPrefix(err, "MISCONF"):
		return refusal{cause: "Redis cannot save to its disk, and refuses", advice: `Mend the disk. A cache needs no snapshots, so you can also set save "".`}
	case moved:
		return refusal{cause: "This is one node of a Cluster, and it redirects", advice: "Name another node in the URL, as in ?addr=host2:7000."}
	default:
		return refusal{cause: fmt.Sprintf("Redis answers %q to", withoutSecrets(err))}
	}
}

func (r *refusals) findings() (findings []finding) {
	for _, g := range r.groups {
		f := finding{Status: failure, Check: "commands", Detail: g.cause + " " + strings.Join(g.commands, ", ") + ".", Advice: g.advice}
		if g.without != "" {
			f.Status, f.Detail = warning, f.Detail+" Without it, "+g.without+"."
		}
		if g.needsGrant {
			f.Advice += " +" + strings.Join(g.commands, " +")
		}
		findings = append(findings, f)
	}
	return findings
}
