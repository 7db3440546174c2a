package transport

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// identityCheck is the last command of a round trip. It shows which server
// answered the commands before it.
//
// go-redis reconnects in silence, perhaps to a server that has restarted or
// been promoted, and so has forgotten invalidations. A reply is believed only
// if it came from the server that the monitor has identified.
type identityCheck struct {
	cmd redis.Cmder
	// verify returns nil if the expected server answered cmd.
	verify func() error
}

// identityCheckFor returns the cheapest check that inc is the server that answers.
// f is nil if the feed is down.
func identityCheckFor(ctx context.Context, f *feed, inc *Incarnation) identityCheck {
	if f.isCounted() {
		return f.identityCheck(ctx)
	}
	return inc.identityCheck(ctx)
}

// isCounted reports whether there is a feed, and identityCheck works for it.
func (f *feed) isCounted() bool { return f != nil && !f.uncounted }

// identityCheck asks how many subscribers the feed's private channel has. Only
// the server that f listens to has one. That costs Redis far less than INFO.
func (f *feed) identityCheck(ctx context.Context) identityCheck {
	cmd := numSubCmd{redis.NewStringSliceCmd(ctx, "pubsub", "numsub", f.privateChannel)}
	return identityCheck{cmd, func() error {
		reply, err := cmd.Result()
		denied := outcomeOf(err) == Rejected
		if denied || (err == nil && (len(reply) != 2 || reply[1] == "0")) {
			f.fail(errNotSubscribed)
			return errNotSubscribed
		}
		return err
	}}
}

// identityCheck asks for INFO. It always fails on an anonymous server.
func (inc *Incarnation) identityCheck(ctx context.Context) identityCheck {
	cmd := newInfoCmd(ctx)
	return identityCheck{cmd, func() error {
		text, err := cmd.Result()
		if err == nil && !parseInfo(text).continues(inc.Info()) {
			return errUnknownServer
		}
		return err
	}}
}

// go-redis sends a pipeline only once if it has one of these commands in it.
// It would otherwise spend the Timeout on retries, and run scripts again.
type (
	infoCmd   struct{ *redis.StringCmd }
	numSubCmd struct{ *redis.StringSliceCmd }
)

func (infoCmd) NoRetry() bool   { return true }
func (numSubCmd) NoRetry() bool { return true }

func newInfoCmd(ctx context.Context) infoCmd { return infoCmd{redis.NewStringCmd(ctx, "info")} }

// mayHaveImported reports false only if the server says that it has been asked to import no slot.
func (n *Node) mayHaveImported() bool {
	ctx, cancel := n.connectContext()
	defer cancel()
	stats := infoCmd{redis.NewStringCmd(ctx, "info", "commandstats")}
	n.exec(ctx, []redis.Cmder{stats})
	return stats.Err() != nil || strings.Contains(stats.Val(), "cmdstat_cluster|migration:")
}
