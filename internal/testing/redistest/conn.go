package redistest

import (
	"bytes"
	"context"
	"io"
	"net"
	"regexp"
	"sync"
	"time"
)

// maxChunks bounds what one direction of a connection buffers. Past it, TCP holds the sender back.
const maxChunks = 1024

var subscribeCommand = regexp.MustCompile(`(?i)\*\d+\r\n\$\d+\r\n[ps]?subscribe\r\n`)

// conn is one client's connection through a Link.
type conn struct {
	link   *Link
	client net.Conn
	ctx    context.Context // ends when the connection is cut
	cancel context.CancelFunc

	// Guarded by link.mu.
	blackholed bool
	lostReply  bool
	subscriber bool
	replyHold  *hold
}

// chunk is the result of one read, and when to pass it on.
type chunk struct {
	data []byte
	due  time.Time
}

func newConn(l *Link, client net.Conn) *conn {
	ctx, cancel := context.WithCancel(context.Background())
	return &conn{link: l, client: client, ctx: ctx, cancel: cancel}
}

func (c *conn) cut() {
	c.cancel()
	_ = c.client.Close()
}

func (c *conn) serve() {
	defer c.cut()
	server, err := new(net.Dialer).DialContext(c.ctx, "tcp", c.link.target)
	if err != nil {
		if c.silent() {
			_, _ = io.Copy(io.Discard, c.client)
		}
		return
	}
	context.AfterFunc(c.ctx, func() { _ = server.Close() })

	var wg sync.WaitGroup
	wg.Go(func() {
		c.pump(c.client, server, c.passReply)
		if !c.silent() {
			c.cut()
		}
	})
	var previous []byte
	c.pump(server, c.client, func(data []byte) bool {
		defer func() { previous = data }()
		return c.passRequest(previous, data)
	})
	// Closing a socket with unread replies resets it, and the server could lose
	// the last commands. A half-close lets it run them and then hang up.
	if tcp, ok := server.(*net.TCPConn); ok && !c.silent() {
		_ = tcp.CloseWrite()
	} else {
		c.cut()
	}
	wg.Wait()
}

// silent reports whether the client must not learn that the server has gone.
func (c *conn) silent() bool {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	return c.blackholed
}

// pump copies the chunks that pass accepts, in order, until src ends. Reading
// runs ahead of writing so that delays overlap, as they do on a long cable.
func (c *conn) pump(dst, src net.Conn, pass func([]byte) bool) {
	chunks := make(chan chunk, maxChunks)
	go c.read(src, chunks)
	for ch := range chunks {
		if wait := time.Until(ch.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-c.ctx.Done():
			}
		}
		if c.ctx.Err() == nil && pass(ch.data) {
			_, _ = dst.Write(ch.data) // the opposite pump notices a dead dst
		}
	}
}

func (c *conn) read(src net.Conn, chunks chan<- chunk) {
	defer close(chunks)
	buf := make([]byte, 64<<10)
	for {
		n, err := src.Read(buf)
		if err != nil {
			return
		}
		c.link.mu.Lock()
		delay := c.link.distance + c.link.faults.delay
		c.link.mu.Unlock()
		chunks <- chunk{data: bytes.Clone(buf[:n]), due: time.Now().Add(delay / 2)}
	}
}

func (c *conn) passRequest(previous, data []byte) bool {
	subscribes := isSubscribe(data)
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.blackholed {
		return false
	}
	c.subscriber = c.subscriber || subscribes
	if c.subscriber && l.faults.cutFeed {
		c.cut()
		return false
	}
	if h := l.takeHold(previous, data); h != nil && h.reply {
		c.replyHold = h
	} else if h != nil {
		close(h.held)
		c.await(h.released)
	}
	return !c.blackholed && c.ctx.Err() == nil
}

func (c *conn) passReply([]byte) bool {
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := c.replyHold; h != nil {
		c.replyHold = nil
		close(h.held)
		c.await(h.released)
	}
	if c.subscriber && l.faults.feedHeld != nil {
		c.await(l.faults.feedHeld)
	}
	c.lostReply = c.lostReply || l.faults.dropReplies
	return !c.blackholed && !c.lostReply
}

// await gives up link.mu until released is closed or the connection is cut.
func (c *conn) await(released <-chan struct{}) {
	c.link.mu.Unlock()
	defer c.link.mu.Lock()
	select {
	case <-released:
	case <-c.ctx.Done():
	}
}

// isSubscribe searches for the word first, because under the race detector the
// expression alone would slow every request.
func isSubscribe(data []byte) bool {
	return (bytes.Contains(data, []byte("subscribe")) || bytes.Contains(data, []byte("SUBSCRIBE"))) &&
		subscribeCommand.Match(data)
}
