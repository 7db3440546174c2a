package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
)

// minCheckGap keeps a flapping connection from becoming a busy loop.
const minCheckGap = 20 * time.Millisecond

// splitAfter is how many subscriptions in a row must miss the pool's server for
// that to be a problem. One does so whenever an address moves.
const splitAfter = 3

// probeCommand is sent even while the breaker is open or writes are refused,
// since its purpose is to find out whether that is still so.
var probeCommand = &Command{Verb: Delete, Resend: true, Pinned: true}

// monitor looks after one node, on a goroutine of its own. Its check is also
// the breaker's probe, so no caller's request is ever spent on one.
type monitor struct {
	node            *Node
	run             func(context.Context, []Op) error // Transport.Run.
	afterFirstCheck func()

	everSubscribed bool
	demoted        bool // The master that we knew has become a replica.
	wasReplica     bool // The address has had a replica since the last incarnation began.
	probesFailed   int  // Since the last that succeeded.
	// sawReadOnlyReply says that a probe has got READONLY since the last that
	// succeeded. It is the only sign that an anonymous server is a replica.
	sawReadOnlyReply bool
	splits           int // How many subscriptions in a row were not on the pool's server.
	handshakes       handshakeTimer
}

func (m *monitor) loop() {
	n := m.node
	for {
		if n.common.bypassed.Load() {
			if f := n.feed.Load(); f != nil {
				f.stop()
			}
		} else if done, ok := n.breaker.Allow(); ok {
			done(m.check())
		}
		if !n.tried.Swap(true) {
			m.afterFirstCheck()
		}
		pause := m.pause()
		if !task.Sleep(n.ctx, minCheckGap) || !n.checkNow.Wait(n.ctx, pause-minCheckGap) {
			return
		}
	}
}

// pause returns the time until the next check.
func (m *monitor) pause() time.Duration {
	switch {
	case m.node.healthy() && m.probesFailed == 0:
		return HealthyInterval
	case m.node.BreakerClosed():
		return RetryInterval
	default: // Asking an open breaker costs nothing, and its probe should not be late.
		return RetryInterval / 2
	}
}

// check subscribes if need be, finds out which server is there, and tries a
// delete. Its result alone closes the breaker. Waiting for an empty journal as
// well could take for ever under steady writes.
func (m *monitor) check() breaker.Outcome {
	var err error
	handshake := m.handshakes.take()
	if f := m.node.feed.Load(); f != nil {
		err = m.identify(f, false)
	} else {
		err = m.reconnect(handshake)
	}
	if err != nil {
		return m.identifyFailed(err)
	}
	return m.probe()
}

// reconnect identifies the server of a node that has no feed, and starts one if
// it can. A server that refuses the subscription still serves reads and writes.
// handshake is how long a connection has just taken, or 0 if that is unknown.
func (m *monitor) reconnect(handshake time.Duration) error {
	n := m.node
	via := n.connector.Load()
	if handshake > 0 {
		via = n.connectorFor(handshake)
	}
	f, err := subscribe(n, via)
	if err != nil {
		if isTimeout(err) {
			m.handshakes.start(n)
		}
		n.report(err)
		err = m.identify(nil, true)
	} else {
		n.noteHandshake(f)
		err = m.identifyAndStart(f)
	}
	// A subscription that is refused again is no news, and must not cut every backoff short.
	if err == nil && n.FeedUp() {
		n.common.Events.MayHaveRecovered()
	}
	return err
}

// identifyAndStart puts a new subscription to use, or closes it.
func (m *monitor) identifyAndStart(f *feed) error {
	n := m.node
	err := m.identify(f, true)
	if errors.Is(err, errNotSubscribed) {
		err = m.identifyByEcho(f)
	}
	if err != nil {
		f.close()
		return err
	}
	m.splits = 0
	n.setLimitation(limitUncounted, f.uncounted)
	// The epoch moves only now that Redis has acknowledged the subscription. A
	// copy taken in the new epoch therefore cannot miss its invalidation. It
	// moves for the first subscription too, since reads do not wait for that.
	n.common.beginEpoch()
	f.start()
	if m.everSubscribed {
		n.common.gaps.Add(1)
		n.common.Logger.Info("tiercache: feed is up", "node", n.addr)
	}
	m.everSubscribed = true
	return nil
}

// identifyByEcho is for a subscription that PUBSUB NUMSUB did not show. Either
// the server does not count it, or it is on another server than the pool is.
func (m *monitor) identifyByEcho(f *feed) error {
	if !f.hearsEcho() {
		m.splits++
		if m.splits >= splitAfter {
			return errSplit
		}
		return errNotSubscribed
	}
	f.uncounted = true
	return m.identify(f, true)
}

// identify asks which server is behind the address, and what time it has. If f
// is not nil, the answer must come from the server that f listens to. afterGap
// says that no feed has lasted since the last call.
func (m *monitor) identify(f *feed, afterGap bool) error {
	n := m.node
	ctx, cancel := n.connectContext()
	defer cancel()
	if inc := n.incarnation.Load(); inc != nil {
		inc.History.Cut()
	}
	timeReply, infoReply := redis.NewTimeCmd(ctx, "time"), newInfoCmd(ctx)
	cmds := []redis.Cmder{timeReply, infoReply}
	crossSlot := n.newCrossSlotCmd(ctx)
	if afterGap && !n.oneSlotEach() {
		cmds = append(cmds, crossSlot)
	}
	var identity identityCheck
	if f.isCounted() {
		identity = f.identityCheck(ctx)
		cmds = append(cmds, identity.cmd)
	}
	asked := mono.Now()
	n.exec(ctx, cmds)
	answered := mono.Now()
	infoErr := infoReply.Err()
	if outcomeOf(infoErr) == Rejected {
		infoErr = nil // A server that denies INFO is an anonymous one.
	}
	if err := cmp.Or(timeReply.Err(), infoErr); err != nil {
		return err
	}

	info := parseInfo(infoReply.Val())
	m.wasReplica = m.wasReplica || info.isReplica()
	if err := m.checkUsable(info, f); err != nil {
		if current := n.feed.Load(); current != nil {
			current.fail(err)
		}
		return err
	}
	if f.isCounted() {
		if err := identity.verify(); err != nil {
			return err
		}
	}
	n.noteSharding(crossSlot.Err())
	// A demoted master now reports its successor's stream and offset. Its own
	// history must not be measured against those.
	m.demoted = info.isReplica()
	if !m.demoted {
		m.updateIncarnation(info, readClock(timeReply.Val(), asked, answered), afterGap)
	}
	return nil
}

// checkUsable returns why the server that info describes cannot be used, or nil.
func (m *monitor) checkUsable(info ServerInfo, f *feed) error {
	known := m.node.incarnation.Load()
	switch {
	case info.loading: // It cannot say yet where its data came from.
		return errLoading
	case info.clustered && !m.node.common.isCluster:
		return errClustered
	case info.isReplica():
		// The master that we knew is tolerated as a replica. The probe marks
		// it read-only until its successor is found.
		if known == nil || !info.continues(known.Info()) {
			return errReplica
		}
	case info.role == "active-replica":
		return errActiveReplica
	case info.role != "master" && info.role != "":
		return unusable(fmt.Sprintf("the server is not a master: its role is %.32q", info.role))
	case info.Anonymous() && !f.isCounted():
		return errUnverifiable
	}
	return nil
}

// updateIncarnation takes in what a master says of itself, which may show that
// a new incarnation has begun.
func (m *monitor) updateIncarnation(info ServerInfo, clock clockReading, afterGap bool) {
	n := m.node
	latestStamp := n.clock.latest(clock)
	known, clockFellBack := n.incarnation.Load(), n.clock.fellBack(clock)
	if known != nil && !clockFellBack && m.isSameMaster(known.Info(), info, afterGap) {
		known.update(info, clock)
		return
	}
	m.wasReplica = false
	next := newIncarnation(info, clock, n.common.Events.NewHistory())
	next.MayHaveRestarted = info.canImport && info.Predecessor != "" && n.mayHaveImported()
	if clockFellBack {
		next.ClockFellBack = true
		n.common.horizon.Store(min(n.common.horizon.Load(), latestStamp))
		n.common.Logger.Warn("tiercache: Redis's clock fell back, so its entries count as misses", "node", n.addr)
	}
	// A control key knows nothing of an anonymous server. It cannot tell either
	// that a server which it knows has been a replica, unless that server does.
	if info.Anonymous() || (known != nil && !info.tellsPromotions) {
		n.common.raiseHorizon(latestStamp)
	}
	n.setLimitation(limitAnonymous, info.Anonymous())
	n.setLimitation(limitNoPromotions, !info.Anonymous() && !info.tellsPromotions)
	// The owner hears first, so that it can put back in the journals what the
	// new server may lack before anything is read from it.
	n.common.Events.IncarnationChanged(known, next)
	n.incarnation.Store(next)
	if n.FeedUp() {
		// The subscription has survived, but the server may have been a replica
		// meanwhile, and missed messages.
		n.common.beginEpoch()
	}
	n.common.Events.MayHaveRecovered()
}

// isSameMaster reports whether the server has been the master ever since it said earlier.
func (m *monitor) isSameMaster(earlier, now ServerInfo, afterGap bool) bool {
	switch {
	case m.wasReplica && !now.tellsPromotions:
		return false
	case earlier.Anonymous() && now.Anonymous():
		return !afterGap // No subscription survives a restart.
	default:
		return now.continues(earlier)
	}
}

// identifyFailed reacts to an error of identify, and says what it means for the breaker.
func (m *monitor) identifyFailed(err error) breaker.Outcome {
	n := m.node
	n.report(err)
	if errors.Is(err, errNotSubscribed) || errors.Is(err, errSplit) || errors.Is(err, errReplica) {
		// The address may have moved to a new master while our connection
		// stays with the old one. go-redis drops a connection whose write is
		// refused as READONLY, and a process that only reads has no other way
		// to make it do so.
		n.execAndDiscard(redis.NewIntCmd(n.ctx, "del", *n.probeKey.Load()))
	}
	if outcomeOf(err) == Skipped || n.retired() {
		return breaker.Neutral
	}
	n.failures.Add(1)
	if !IsRefusal(err) {
		m.dropDeadConnections()
	}
	return breaker.Failure
}

// dropDeadConnections tries every idle connection at once, so that go-redis
// drops the dead ones together. Otherwise each of them would fail one probe,
// and keep the breaker open long after Redis is back.
func (m *monitor) dropDeadConnections() {
	n := m.node
	pool := n.userClient.PoolStats()
	idleConns := pool.IdleConns
	if pool.PipelineStats != nil {
		idleConns = pool.PipelineStats.IdleConns
	}
	for range idleConns {
		n.common.Tasks.Go(func() { n.execAndDiscard(newInfoCmd(n.ctx)) })
	}
}

// probe deletes a key that does not exist, through the pipeline and under the
// Timeout like any other op. A process that only reads would otherwise never
// learn that the writers' invalidations are being refused.
func (m *monitor) probe() breaker.Outcome {
	n := m.node
	ops := []Op{{Command: probeCommand, Key: *n.probeKey.Load(), Node: n}}
	if m.run(n.ctx, ops) != nil {
		return breaker.Neutral
	}
	err, outcome := ops[0].Err, ops[0].Outcome()
	switch {
	case outcome == Done || isRedirect(err):
		m.probesFailed = 0
		if f := n.feed.Load(); f != nil && m.sawReadOnlyReply && n.incarnation.Load().Info().Anonymous() {
			f.fail(errWritableAgain)
		}
		m.sawReadOnlyReply = false
		n.setReadOnly(m.demoted) // A replica may take a delete, but passes it to nobody.
		return breaker.Success
	case outcome == Skipped:
		return breaker.Neutral
	case outcome == Rejected:
		m.sawReadOnlyReply = m.sawReadOnlyReply || redis.IsReadOnlyError(err)
		n.setReadOnly(true)
		return breaker.Success // It still serves reads.
	default:
		// CLIENT PAUSE WRITE holds up deletes and lets reads through, so it may
		// never open the breaker. Repeated timeouts of the probe give it away.
		m.probesFailed++
		if m.probesFailed > 1 && errors.Is(err, errTimeout) {
			n.setReadOnly(true)
		}
		return breaker.Failure
	}
}
