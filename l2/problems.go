package l2

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

const (
	// logAgainAfter is how long a problem must stay away before it is logged again.
	logAgainAfter = time.Minute
	// currentFor is how long a problem counts as current. Background work meets
	// a lasting one more often than that.
	currentFor = 5 * time.Second
	// denialCurrentFor is the same for a missing permission, which shows only
	// when somebody needs the command.
	denialCurrentFor = time.Minute
	// maxLogged is the most different problems that are logged within logAgainAfter.
	maxLogged = 64
)

var (
	// replyDetails matches the end of an error in which Redis quotes a command's
	// arguments, which may be the user's data, or names a script's hash and line.
	replyDetails = regexp.MustCompile(`(?s)(, with args| script: [0-9a-f]{40}).*`)
	// denial matches the ways in which Redis says that a permission is missing.
	denial = regexp.MustCompile(`NOPERM|ACL failure|The user executing the script`)
)

// problemLog logs each problem once, and remembers the latest for Stats.
type problemLog struct {
	logger *slog.Logger

	mu           sync.Mutex
	lastSeen     map[string]mono.Time // By the identity that note gives a problem.
	latest       seam.Problem
	currentUntil mono.Time
}

func newProblemLog(logger *slog.Logger) *problemLog {
	return &problemLog{logger: logger, lastSeen: map[string]mono.Time{}}
}

// note records an error from the named node, or from the way to it.
func (p *problemLog) note(node string, err error) {
	problem := problemOf(err)
	// Network errors differ only in their port numbers, so all those of one
	// node count as one problem. A refusal is known by its text.
	identity, lasts := node, currentFor
	if problem.Kind == seam.Refused {
		identity = problem.Text
	}
	if denial.MatchString(problem.Text) {
		lasts = denialCurrentFor
		if strings.Contains(problem.Text, "channel") {
			identity = "channel" // Subscribing and publishing lack the same grant.
		}
	}
	now := mono.Now()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest, p.currentUntil = problem, now.Add(lasts)
	maps.DeleteFunc(p.lastSeen, func(_ string, at mono.Time) bool { return now.Sub(at) > logAgainAfter })
	if _, logged := p.lastSeen[identity]; !logged {
		if len(p.lastSeen) == maxLogged {
			return
		}
		p.logger.Warn("tiercache: Redis trouble", "node", node, "cause", problem.Text)
	}
	p.lastSeen[identity] = now
}

func problemOf(err error) seam.Problem {
	problem := seam.Problem{Kind: seam.Unreachable, Text: err.Error()}
	if transport.IsRefusal(err) {
		problem.Kind = seam.Refused
	}
	if reply, ok := errors.AsType[redis.Error](err); ok {
		problem.Text = replyDetails.ReplaceAllString(reply.Error(), "")
	}
	return problem
}

// explain adds the current problem to an error that does not come from Redis. An op that was
// never sent knows only why it was held back, and not what Redis had refused before.
func (p *problemLog) explain(err error) error {
	problem := p.current()
	if problem.Kind == seam.NoProblem || transport.IsRefusal(err) || problem.Text == err.Error() {
		return err
	}
	return fmt.Errorf("%w; Redis last failed with: %s", err, problem.Text)
}

// current returns the latest problem while it lasts, or else the zero Problem.
func (p *problemLog) current() seam.Problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	if mono.Now() >= p.currentUntil {
		return seam.Problem{}
	}
	return p.latest
}
