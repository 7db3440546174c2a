package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redis/format"
)

type doctorCmd struct{}

// The statuses of a finding.
const (
	passed  = "ok"
	warning = "warning" // The store works, at some cost or risk.
	failure = "failure" // The store would not use this Redis, or would lose a feature.
)

type finding struct {
	Status string `json:"status"`
	Check  string `json:"check"`
	Node   string `json:"node,omitempty"` // It is set only for a master of a Cluster.
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

type diagnosis struct {
	Redis    string    `json:"redis"`
	Failures int       `json:"failures"`
	Warnings int       `json:"warnings"`
	Findings []finding `json:"findings"`
}

func (d *diagnosis) add(node string, findings ...finding) {
	for _, f := range findings {
		f.Node = node
		d.Findings = append(d.Findings, f)
		switch f.Status {
		case failure:
			d.Failures++
		case warning:
			d.Warnings++
		}
	}
}

func (d *diagnosis) text() string {
	var t table
	for _, f := range d.Findings {
		t.row("%s\t%s\t%s", f.Status, strings.TrimSpace(f.Check+" "+f.Node), f.Detail)
		if f.Advice != "" {
			t.row("\t\t%s", f.Advice)
		}
	}
	return fmt.Sprintf("%s\n%s has %s and %s.", &t, d.Redis, count(d.Failures, "failure"), count(d.Warnings, "warning"))
}

func (doctorCmd) Run(ctx context.Context, t *target, con *console) error {
	s, err := t.open(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	d := s.diagnose(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := con.print(d); err != nil || d.Failures == 0 {
		return err
	}
	return fmt.Errorf("doctor found %s", count(d.Failures, "failure"))
}

// diagnose checks each master, and then tries a real cache if nothing has failed. Every
// key that it touches belongs to a cache with a random name, and is deleted afterwards.
func (s *server) diagnose(ctx context.Context) *diagnosis {
	d := &diagnosis{Redis: s.name}
	cache := "tiercache-doctor-" + rand.Text()[:12]
	masters, err := s.masters(ctx)
	if err != nil {
		d.add("", s.unreachable(err))
	}
	_, isCluster := s.UniversalClient.(*redis.ClusterClient)
	for _, master := range masters {
		m := &masterCheck{Client: master, server: s, inCluster: isCluster}
		node := ""
		if isCluster {
			node = master.Options().Addr
		}
		d.add(node, m.run(ctx, cache)...)
	}
	if d.Failures == 0 {
		d.add("", s.tryCache(ctx, cache)...)
	}
	return d
}

func (s *server) unreachable(err error) finding {
	advice := cmp.Or(s.connectionAdvice(err), "Check the URL, and that this host can reach it.")
	if isDenial(err) {
		advice = "Grant the user that command."
	}
	return finding{Status: failure, Check: "connection", Detail: withoutSecrets(err), Advice: advice}
}

func isDenial(err error) bool { return redis.HasErrorPrefix(err, "NOPERM") }

// masterCheck is the checks of one master.
type masterCheck struct {
	*redis.Client
	server    *server
	inCluster bool
}

func (m *masterCheck) run(ctx context.Context, cache string) []finding {
	// A denial of PING itself shows that the server is there. checkCommands reports it.
	pingErr := m.Ping(ctx).Err()
	if pingErr != nil && (!isDenial(pingErr) || !strings.Contains(pingErr.Error(), "'ping'")) {
		return []finding{m.server.unreachable(pingErr)}
	}
	var findings []finding
	if info, err := readInfo(ctx, m.Client); err == nil { // checkCommands reports that error too.
		identity := checkIdentity(info, m.inCluster)
		if identity.Status == failure {
			return []finding{identity}
		}
		findings = append(findings, identity, checkMemory(info))
	}
	findings = append(findings, m.checkSettings(ctx)...)
	if pingErr == nil {
		findings = append(findings, m.checkLatency(ctx))
	}
	keyPrefix, err := m.ownKeyPrefix(ctx, cache)
	if err != nil {
		return append(findings, m.server.unreachable(err))
	}
	return append(findings, m.checkCommands(ctx, keyPrefix, m.server.feed()+":"+cache)...)
}

// ownKeyPrefix returns a start for keys that share one of this master's slots.
func (m *masterCheck) ownKeyPrefix(ctx context.Context, cache string) (string, error) {
	const tries = 1 << 18 // Enough to find a master that has a single slot.
	for i := range tries {
		prefix := format.NamesOf(m.server.prefix, cache+"-"+strconv.Itoa(i)).Control + ":"
		if owner, err := m.server.masterOf(ctx, prefix); err != nil || owner.Options().Addr == m.Options().Addr {
			return prefix, err
		}
	}
	return "", fmt.Errorf("%s no longer has any slot", m.Options().Addr)
}
