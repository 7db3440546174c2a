package transport

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/task"
)

func TestFeedThatStartsAsTheStoreStopsLeavesNobodyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNetwork(t, 0, 0).transport.Nodes()[0]
		f := &feed{node: n, sub: n.userClient.Subscribe(n.ctx), heartbeatWanted: task.NewSignal()}
		f.ctx, f.cancel = context.WithCancel(n.ctx)
		n.common.Tasks.Stop(time.Hour)

		h, _ := f.requestHeartbeat() // As CatchUp does if it finds f before start has given up.
		f.start()
		select {
		case <-h.done:
		default:
			t.Error("the heartbeat has no outcome, so its caller would wait for ever")
		}
		if _, ok := f.requestHeartbeat(); ok {
			t.Error("the feed has taken another request, which nobody will send")
		}
	})
}
