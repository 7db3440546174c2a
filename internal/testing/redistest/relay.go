package redistest

import (
	"bufio"
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Relay is a proxy that edits commands and replies, so that a real Redis behaves
// like another server. It has no faults: put a [Link] in front of it for those.
// Its methods are safe for concurrent use.
type Relay struct {
	tb   testing.TB
	addr string

	mu     sync.Mutex
	target string
	edits  []Edit
	conns  map[net.Conn]struct{} // Nil once the test has ended.
}

// Edit changes a request on its way to the server. Each connection calls it from
// a goroutine of its own, and waits for it.
type Edit func(*Request)

// Request is one command from a client.
type Request struct {
	// Args is the command's name, in lower case, and its arguments. An Edit may change it.
	Args []string

	refusal    string
	replyEdits []func(*Reply)
}

// Is reports whether the command starts with words, such as "pubsub" and "numsub".
func (r *Request) Is(words ...string) bool {
	return len(r.Args) >= len(words) && slices.EqualFunc(r.Args[:len(words)], words, strings.EqualFold)
}

// Refuse keeps the command from the server and from later edits. The client gets
// message as an error, so it should start with a code such as "ERR".
func (r *Request) Refuse(message string) { r.refusal = message }

// EditReply has edit change the server's reply, unless that is an error.
func (r *Request) EditReply(edit func(*Reply)) { r.replyEdits = append(r.replyEdits, edit) }

// NewRelay starts a relay to addr, which lasts until the test ends. It applies
// the edits to each request, in order.
func NewRelay(tb testing.TB, addr string, edits ...Edit) *Relay {
	tb.Helper()
	r := &Relay{tb: tb, addr: reservePort(tb).addr(), target: addr, edits: edits, conns: map[net.Conn]struct{}{}}
	listener, err := net.Listen("tcp", r.addr)
	if err != nil {
		tb.Fatalf("redistest: relay to %s: %v", addr, err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { r.serve(client) })
		}
	})
	tb.Cleanup(func() {
		_ = listener.Close()
		r.mu.Lock()
		r.closeConns()
		r.conns = nil
		r.mu.Unlock()
		wg.Wait()
	})
	return r
}

// Addr returns the address that clients dial in place of the server's.
func (r *Relay) Addr() string { return r.addr }

// Client returns a new client through the relay, on go-redis's default options.
// It is closed with the test.
func (r *Relay) Client() *redis.Client {
	return closeWith(r.tb, redis.NewClient(&redis.Options{Addr: r.addr}))
}

// SetEdits replaces the edits, on open connections too.
func (r *Relay) SetEdits(edits ...Edit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.edits = edits
}

// Retarget closes every connection and sends new ones to addr, as a hosted
// service does when it fails over.
func (r *Relay) Retarget(addr string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = addr
	r.closeConns()
}

// closeConns needs r.mu.
func (r *Relay) closeConns() {
	for client := range r.conns {
		_ = client.Close()
	}
}

// serve relays one connection until either side hangs up.
func (r *Relay) serve(client net.Conn) {
	defer client.Close()
	r.mu.Lock()
	target, ended := r.target, r.conns == nil
	if !ended {
		r.conns[client] = struct{}{}
	}
	r.mu.Unlock()
	if ended {
		return
	}
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.conns, client)
	}()

	server, err := (&net.Dialer{Timeout: patience}).DialContext(context.Background(), "tcp", target)
	if err != nil {
		return
	}
	var s session
	var wg sync.WaitGroup
	wg.Go(func() {
		defer client.Close()
		copyValues(client, server, s.passReply)
	})
	copyValues(server, client, func(command Reply) Reply { return s.passRequest(r.edit(command)) })
	_ = server.Close()
	wg.Wait()
}

// edit turns a command into a request, and applies the edits to it.
func (r *Relay) edit(command Reply) *Request {
	request := &Request{Args: make([]string, max(len(command.Items), 1))}
	for i, item := range command.Items {
		request.Args[i] = item.Text
	}
	request.Args[0] = strings.ToLower(request.Args[0])
	r.mu.Lock()
	edits := r.edits
	r.mu.Unlock()
	for _, edit := range edits {
		if request.refusal == "" {
			edit(request)
		}
	}
	return request
}

// copyValues passes each value through change, until src or dst fails. Values
// that arrive together leave together, so a pipeline stays one.
func copyValues(dst, src net.Conn, change func(Reply) Reply) {
	r, w := bufio.NewReader(src), bufio.NewWriter(dst)
	for {
		v, err := readValue(r)
		if err != nil {
			_ = w.Flush()
			return
		}
		change(v).writeTo(w)
		if r.Buffered() == 0 && w.Flush() != nil {
			return
		}
	}
}

// session pairs the replies on one connection with their requests.
type session struct {
	mu         sync.Mutex
	unanswered []*Request // Oldest first.
	subscribed bool
}

// passRequest returns the command to send for request.
func (s *session) passRequest(request *Request) Reply {
	if request.refusal != "" {
		// The answer to a stand-in gives the refusal its place among the replies.
		request.Args = []string{"ping"}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unanswered = append(s.unanswered, request)
	s.subscribed = s.subscribed || strings.HasSuffix(request.Args[0], "subscribe")
	command := Reply{Kind: '*', Items: make([]Reply, len(request.Args))}
	for i, arg := range request.Args {
		command.Items[i] = Reply{Kind: '$', Text: arg}
	}
	return command
}

// passReply returns what the client gets in place of reply.
func (s *session) passReply(reply Reply) Reply {
	request := s.takeAnswered(reply)
	switch {
	case request == nil:
	case request.refusal != "":
		return Reply{Kind: '-', Text: request.refusal}
	case !reply.IsError():
		for _, edit := range request.replyEdits {
			edit(&reply)
		}
	}
	return reply
}

// takeAnswered removes and returns the request that reply answers. It returns
// nil for a message, and for each acknowledgement of a SUBSCRIBE but the first.
func (s *session) takeAnswered(reply Reply) *Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unanswered) == 0 {
		return nil
	}
	oldest := s.unanswered[0]
	if len(reply.Items) > 0 && (s.subscribed || reply.Kind == '>') {
		kind := reply.Items[0].Text
		pushed := reply.Kind == '>' || strings.HasSuffix(kind, "message") || strings.HasSuffix(kind, "subscribe")
		if pushed && kind != oldest.Args[0] {
			return nil
		}
	}
	s.unanswered = s.unanswered[1:]
	return oldest
}
