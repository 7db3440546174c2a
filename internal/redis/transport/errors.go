package transport

import (
	"errors"

	"github.com/redis/go-redis/v9"
)

// Outcome says how an op or a check ended. Decisions are made on outcomes, and
// errors are kept for their text.
type Outcome uint8

// The outcomes.
const (
	// Done means that Redis carried out the command.
	Done Outcome = iota
	// Skipped means that the op was not sent, or that its reply cannot be
	// believed. That says nothing about the health of Redis.
	Skipped
	// Rejected means that Redis sent an error for this command, but still
	// serves reads. It may be full, or refusing writes.
	Rejected
	// Failed means that the node cannot serve reads. It counts against the breaker.
	Failed
)

func outcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Done
	case is[skipped](err):
		return Skipped
	case is[redis.Error](err) && !refusesReads(err):
		return Rejected
	default:
		return Failed
	}
}

// is reports whether err is of type E, or wraps an error that is. A hook on the
// user's client may wrap any error.
func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// skipped is the type of the errors whose outcome is Skipped.
type skipped string

func (s skipped) Error() string { return string(s) }

const (
	errSkipRequested skipped = "the caller left the command out"
	errBypassed      skipped = "Redis is bypassed"
	errBreakerOpen   skipped = "the breaker is open"
	errNoRoute       skipped = "no master is known for the key"
	errReadOnly      skipped = "Redis is refusing writes"
	errUnknownServer skipped = "the server has not been vetted yet"
	errNotSubscribed skipped = "the server does not have our subscription"
	errQueueFull     skipped = "too many commands are queued"
	errRetired       skipped = "the node is no longer in use"
)

// ErrBadReply is the error for a reply of the wrong shape.
var ErrBadReply = errors.New("unexpected reply")

var errTimeout = errors.New("no reply within the timeout")

// unusable is a reason why a server that answers cannot be used safely.
type unusable string

func (u unusable) Error() string { return string(u) }

const (
	errReplica       unusable = "the server is a replica, which may still hold a value that was invalidated; the client must connect to the master (no ReplicaOnly)"
	errClustered     unusable = "the server is a Cluster node; the client must be a ClusterClient"
	errActiveReplica unusable = "the server is an active replica, whose peers take writes too and may bring an invalidated value back; the client must connect to a sole master"
	errSplit         unusable = "the server does not have the feed's subscription, and a message that is published on it does not reach the feed; a proxy must send both to one server"
	errUnverifiable  unusable = "the server gives no identity in INFO, and no subscription that PUBSUB NUMSUB counts, so a restart would go unnoticed; one of the two must work"
	errLoading       unusable = "the server is loading its data"
)

// IsRefusal reports whether err comes from a server that was reached: either it
// sent the error, or it cannot be used safely. Any other error means that the
// network failed, or that a reply was late or garbled.
func IsRefusal(err error) bool { return is[redis.Error](err) || is[unusable](err) }

// refusesReads reports whether err, which Redis sent, means that reads would fail too.
func refusesReads(err error) bool {
	return redis.IsLoadingError(err) || redis.IsClusterDownError(err) || redis.IsMasterDownError(err) ||
		redis.IsMaxClientsError(err) || redis.IsAuthError(err) || redis.HasErrorPrefix(err, "BUSY")
}

// refusesWrites reports whether err means that deletes would fail too. Being
// out of memory does not: Redis still takes a DEL then.
func refusesWrites(err error) bool {
	return redis.IsReadOnlyError(err) || redis.IsNoReplicasError(err) || redis.HasErrorPrefix(err, "MISCONF")
}

// isRedirect reports whether err only says that a slot is on the move.
func isRedirect(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask || redis.IsTryAgainError(err)
}

// isNoString reports whether a GET found no string. A key of another type is a
// miss, which the next load overwrites.
func isNoString(err error) bool {
	return errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE")
}

func isNoScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }
