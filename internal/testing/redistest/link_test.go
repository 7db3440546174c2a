package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

// wire is a bare connection, which shows what go-redis would hide by redialling.
type wire struct {
	t     *testing.T
	conn  net.Conn
	lines *bufio.Reader
}

func dial(t *testing.T, addr string) *wire {
	t.Helper()
	c, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	return &wire{t: t, conn: closeWith(t, c), lines: bufio.NewReader(c)}
}

func (w *wire) send(args ...string) {
	w.t.Helper()
	command := fmt.Appendf(nil, "*%d\r\n", len(args))
	for _, arg := range args {
		command = fmt.Appendf(command, "$%d\r\n%s\r\n", len(arg), arg)
	}
	if _, err := w.conn.Write(command); err != nil {
		w.t.Fatal(err)
	}
}

func (w *wire) read(wait time.Duration) (string, error) {
	_ = w.conn.SetReadDeadline(time.Now().Add(wait))
	line, err := w.lines.ReadString('\n')
	return strings.TrimSpace(line), err
}

// want reads up to and including the given line.
func (w *wire) want(line string) {
	w.t.Helper()
	for {
		got, err := w.read(patience)
		if err != nil {
			w.t.Fatalf("waiting for %q: %v", line, err)
		}
		if got == line {
			return
		}
	}
}

func (w *wire) ping() *wire {
	w.t.Helper()
	w.send("PING")
	w.want("+PONG")
	return w
}

func (w *wire) subscribe() *wire {
	w.t.Helper()
	w.send("subscribe", "feed")
	w.want(":1")
	return w
}

func (w *wire) wantSilence() {
	w.t.Helper()
	if line, err := w.read(50 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("read %q, %v; want an open, silent connection", line, err)
	}
}

func (w *wire) wantClosed() {
	w.t.Helper()
	if line, err := w.read(patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("read %q, %v; want a closed connection", line, err)
	}
}

func startLinked(t *testing.T) (*Server, *Link) {
	t.Helper()
	t.Parallel()
	s := Start(t)
	return s, NewLink(t, s.Addr())
}

func TestLinkCarriesLargeValuesIntact(t *testing.T) {
	_, l := startLinked(t)
	value := strings.Repeat("0123456789", 300_000)
	if got, err := l.Client().Echo(t.Context(), value).Result(); got != value {
		t.Errorf("ECHO returned %d bytes, %v; want the same %d", len(got), err, len(value))
	}
}

func TestLinkPassesOnTheServersDeath(t *testing.T) {
	s, l := startLinked(t)
	w := dial(t, l.Addr()).ping()
	s.Kill()
	w.wantClosed()
	dial(t, l.Addr()).wantClosed()
}

func TestCutClosesAndRefusesUntilHealed(t *testing.T) {
	s, l := startLinked(t)
	w := dial(t, l.Addr()).ping()
	l.Cut()
	w.wantClosed()
	if listening(l.Addr()) {
		t.Error("a cut link accepts connections")
	}
	dial(t, s.Addr()).ping()
	l.Heal()
	dial(t, l.Addr()).ping()
}

func TestBlackholedConnectionsStaySilentForGood(t *testing.T) {
	s, l := startLinked(t)
	w := dial(t, l.Addr()).ping()
	l.Blackhole()
	late := dial(t, l.Addr())
	late.send("INCR", "n")
	late.wantSilence()
	l.Heal()
	w.send("INCR", "n")
	w.wantSilence()
	dial(t, l.Addr()).ping()
	wantValue(t, s, "n", nil)
	s.Kill()
	w.wantSilence()
}

func TestDropRepliesStillRunsCommands(t *testing.T) {
	s, l := startLinked(t)
	w, idle := dial(t, l.Addr()).ping(), dial(t, l.Addr()).ping()
	l.DropReplies()
	w.send("INCR", "n")
	Eventually(t, "the command to run", func() bool { return s.Do("GET", "n") == "1" })
	Eventually(t, "the reply to be dropped", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for c := range l.conns {
			if c.lostReply {
				return true
			}
		}
		return false
	})
	w.wantSilence()
	l.Heal()
	w.wantClosed()
	idle.ping()
}

func TestDelayLengthensRoundTrips(t *testing.T) {
	_, l := startLinked(t)
	w := dial(t, l.Addr()).ping()
	const delay = 100 * time.Millisecond
	l.Delay(delay)
	start := time.Now()
	w.ping()
	if took := time.Since(start); took < delay {
		t.Errorf("a round trip took %v, want at least %v", took, delay)
	}
	l.Delay(time.Hour)
	l.Heal()
	w.ping()
}

func TestCutFeedSparesOtherConnections(t *testing.T) {
	_, l := startLinked(t)
	feed, other := dial(t, l.Addr()).subscribe(), dial(t, l.Addr())
	l.CutFeed()
	feed.wantClosed()
	other.send("GET", "subscribe")
	other.ping()
	other.send("SUBSCRIBE", "feed")
	other.wantClosed()
	l.Heal()
	dial(t, l.Addr()).subscribe()
}

func TestHeldFeedArrivesInOrder(t *testing.T) {
	s, l := startLinked(t)
	feed := dial(t, l.Addr()).subscribe()
	l.HoldFeed()
	s.Do("PUBLISH", "feed", "first")
	s.Do("PUBLISH", "feed", "second")
	dial(t, l.Addr()).ping()
	feed.wantSilence()
	l.Heal()
	feed.want("first")
	feed.want("second")
}

func TestHeldCommandRunsAfterItsClientHasLeft(t *testing.T) {
	s, l := startLinked(t)
	held, release := l.HoldNext("counter")
	w := dial(t, l.Addr()).ping()
	w.send("INCR", "counter")
	<-held
	w.wantSilence()
	_ = w.conn.Close()

	second := dial(t, l.Addr())
	second.send("INCR", "counter")
	second.want(":1")
	release()
	release()
	Eventually(t, "the held command to run", func() bool { return s.Do("GET", "counter") == "2" })
}

func TestHeldReplyFollowsACommandThatHasRun(t *testing.T) {
	s, l := startLinked(t)
	held, release := l.HoldNextReply("counter")
	w := dial(t, l.Addr()).ping()
	w.send("INCR", "counter")
	<-held
	wantValue(t, s, "counter", "1")
	w.wantSilence()
	release()
	w.want(":1")
}

func TestHoldMatchesAcrossReads(t *testing.T) {
	_, l := startLinked(t)
	held, _ := l.HoldNext("PING\r\n*1")
	dial(t, l.Addr()).ping().send("PING")
	<-held
}

func TestReleaseBeforeAMatchCancelsTheHold(t *testing.T) {
	_, l := startLinked(t)
	_, cancel := l.HoldNext("PING")
	cancel()
	held, _ := l.HoldNext("PING")
	dial(t, l.Addr()).send("PING")
	<-held
}
