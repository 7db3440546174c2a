package bloom_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// hostileRedis never leaves a process with a filter. It counts the attempts.
type hostileRedis struct {
	seam.SharedFilter
	view     seam.FilterView
	buildErr error
	flaps    bool // The epoch moves with each build.
	attempts atomic.Uint64
}

func (r *hostileRedis) Epoch() uint64 {
	if r.flaps {
		return 1 + r.attempts.Load()
	}
	return 1
}

func (r *hostileRedis) View() seam.FilterView {
	view := r.view
	view.At, view.NewsAt = mono.Now(), mono.LongAgo
	return view
}

func (*hostileRedis) RefreshView()                                    {}
func (*hostileRedis) PauseBuilds(context.Context, time.Duration, int) {}
func (*hostileRedis) AnnounceLostBuild(context.Context)               {}

func (r *hostileRedis) ReadLog(context.Context, format.FilterHead, *seam.LogPosition, func(uint64)) (bool, error) {
	r.attempts.Add(1)
	return false, context.DeadlineExceeded
}

func (r *hostileRedis) Build(context.Context, format.FilterHead, seam.FilterView, seam.Scan) error {
	r.attempts.Add(1)
	return r.buildErr
}

func TestEveryRetryBacksOff(t *testing.T) {
	for name, test := range map[string]struct {
		redis *hostileRedis
		most  uint64 // In an hour.
	}{
		"each filter is evicted":       {&hostileRedis{}, 12},
		"each build is evicted":        {&hostileRedis{buildErr: seam.ErrBuildLost}, 12},
		"it does not fit":              {&hostileRedis{buildErr: seam.ErrFilterTooLarge}, 70},
		"each gap may be a restart":    {&hostileRedis{view: seam.FilterView{Seen: "a head"}, flaps: true}, 70},
		"another process is building":  {&hostileRedis{buildErr: seam.ErrFilterGone}, 3610},
		"each read of Redis times out": {&hostileRedis{view: seam.FilterView{Head: format.FilterHead{ID: 1}}}, 1810},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, err := bloom.NewFilter(bloom.Config[int]{Keys: new(table).keys})
			if err != nil {
				t.Fatal(err)
			}
			tasks := task.NewGroup()
			defer tasks.Stop(time.Minute)
			f.Start(seam.FilterOwner{Shared: test.redis, Logger: slog.New(slog.DiscardHandler)}, tasks)
			wait(time.Hour)
			if n := test.redis.attempts.Load(); n > test.most || n < test.most/2 {
				t.Errorf("%s: %d attempts in an hour, want a little under %d", name, n, test.most)
			}
		})
	}
}

// forgetfulCluster loses each filter once it is built.
type forgetfulCluster struct {
	hostileRedis
	shardUnheard atomic.Bool
}

func (c *forgetfulCluster) HearsEveryKey() bool { return !c.shardUnheard.Load() }

func (*forgetfulCluster) Build(ctx context.Context, _ format.FilterHead, _ seam.FilterView, scan seam.Scan) error {
	_, _, err := scan(ctx)
	return err
}

func TestUnsharedFilterIsBehindWhileAnyMasterIsUnheard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := bloom.NewFilter(bloom.Config[int]{Keys: new(table).keys, VerifyRate: -1})
		if err != nil {
			t.Fatal(err)
		}
		tasks, cluster := task.NewGroup(), new(forgetfulCluster)
		defer tasks.Stop(time.Minute)
		f.Start(seam.FilterOwner{Shared: cluster, Logger: slog.New(slog.DiscardHandler)}, tasks)
		wait(time.Minute)
		for unheard, want := range map[bool]seam.Verdict{false: seam.Absent, true: seam.Unlikely} {
			cluster.shardUnheard.Store(unheard)
			if got := f.Check(hash(1), mono.Now()); got != want {
				t.Errorf("a master is unheard: %t; the verdict is %d, want %d", unheard, got, want)
			}
		}
	})
}
