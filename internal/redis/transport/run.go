package transport

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// maxResends is how often an op is sent again, for example after a moving slot.
const maxResends = 3

// Run sends each op to the master of its key, and waits until all have ended.
// The outcome of each is then in the op.
//
// Run returns an error only if ctx ends first. The ops then still belong to the
// pipelines, and the caller must neither read nor write them.
func (t *Transport) Run(ctx context.Context, ops []Op) error {
	routes := t.routes.Load()
	todo := make([]*Op, 0, len(ops))
	for i := range ops {
		o := &ops[i]
		if o.Skip {
			o.Err = errSkipRequested
			continue
		}
		if o.Node == nil { // A pinned op comes with its node.
			o.Node = routes.owner(o.Key)
		}
		todo = append(todo, o)
	}
	for range 1 + maxResends {
		if err := submit(ctx, todo); err != nil {
			return err
		}
		todo = slices.DeleteFunc(todo, func(o *Op) bool { return o.Err == nil || !t.prepareResend(o) })
		if len(todo) == 0 {
			break
		}
	}
	return nil
}

// RunOne is Run for a single op, which it returns with its reply. If ctx ends first or the
// op fails, it returns the zero Op and that error.
func (t *Transport) RunOne(ctx context.Context, op Op) (Op, error) {
	ops := []Op{op}
	if err := t.Run(ctx, ops); err != nil {
		return Op{}, err
	}
	if err := ops[0].Err; err != nil {
		return Op{}, err
	}
	return ops[0], nil
}

// call counts down the ops that one caller is waiting for.
type call struct {
	pending atomic.Int32
	done    chan struct{}
	// abandoned says that the caller has left. Its context cannot be asked, since
	// some web frameworks use theirs again for another request.
	abandoned atomic.Bool
}

// finish hands the op back to its caller. It must not be touched afterwards.
func (o *Op) finish() {
	if c := o.call; c.pending.Add(-1) == 0 {
		close(c.done)
	}
}

func (o *Op) fail(err error) {
	o.Err = err
	o.finish()
}

func failAll(ops []*Op, err error) {
	for _, o := range ops {
		o.fail(err)
	}
}

// submit makes one attempt at each op, and waits for them all.
func submit(ctx context.Context, ops []*Op) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := &call{done: make(chan struct{})}
	var admitted int32
	for _, o := range ops {
		o.call, o.Err = nil, errNoRoute
		if o.Node != nil {
			o.Err = o.Node.refusal(o)
		}
		if o.Err == nil {
			o.call = c
			admitted++
		}
	}
	if admitted == 0 {
		return nil
	}
	c.pending.Store(admitted)
	// Each node gets all of its ops at once, so that they share a round trip.
	served := make([]*Node, 0, 8)
	for i, o := range ops {
		if o.call == c && !slices.Contains(served, o.Node) {
			served = append(served, o.Node)
			o.Node.pipeline.enqueue(sameCallAndNode(ops[i:]))
		}
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		c.abandoned.Store(true)
		return ctx.Err()
	}
}

// sameCallAndNode returns the ops that have the call and the node of the first.
func sameCallAndNode(ops []*Op) []*Op {
	c, node := ops[0].call, ops[0].Node
	differs := func(o *Op) bool { return o.call != c || o.Node != node }
	if !slices.ContainsFunc(ops, differs) {
		return ops
	}
	return slices.DeleteFunc(slices.Clone(ops), differs)
}

// prepareResend reports whether an op that failed is worth sending again. If
// its error is a redirect, it points the op at the node that the error names.
func (t *Transport) prepareResend(o *Op) bool {
	if errors.Is(o.Err, errNotSubscribed) {
		// Usually the server is the same, and only the subscription was
		// dropped. The op did run, though.
		return o.Command.Resend
	}
	addr, moved := redis.IsMovedError(o.Err)
	o.asking = false
	if !moved {
		addr, o.asking = redis.IsAskError(o.Err)
	}
	if !moved && !o.asking {
		return false
	}
	to := t.routes.Load().at(addr)
	if moved || to == nil {
		t.common.rerouteNow.Raise()
	}
	if to == nil || o.Command.Pinned {
		return false
	}
	o.Node = to
	return true
}
