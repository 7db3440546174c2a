package transport

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// batch is the ops of one round trip that share a Redis command.
type batch struct {
	command *Command
	asking  bool
	ops     []*Op
	cmd     redis.Cmder // The request, and later its reply.
}

// encode makes b.cmd. After it, b.ops is not used until the reply is in.
func (b *batch) encode(to *Incarnation) {
	ctx := context.Background()
	switch b.command.Verb {
	case Get:
		if len(b.ops) == 1 {
			b.cmd = redis.NewStringCmd(ctx, "get", b.ops[0].Key)
		} else {
			b.cmd = redis.NewStringSliceCmd(ctx, b.withOpKeys("mget")...)
		}
	case Exists:
		b.cmd = redis.NewIntCmd(ctx, b.withOpKeys("exists")...)
	case Delete:
		b.cmd = redis.NewIntCmd(ctx, b.withOpKeys("del")...)
	case Eval:
		b.cmd = redis.NewStringSliceCmd(ctx, b.evalArgs(to)...)
	case None: // Only its announcement is sent.
	}
	if b.command.Entries != nil && b.command.Verb != Get {
		b.measureValues()
	}
}

// measureValues tells the cache how large the entries are that b writes. A read
// that follows a load then knows what to expect.
func (b *batch) measureValues() {
	var entries, bytes int
	for _, o := range b.ops {
		if len(o.Value) > 0 {
			entries, bytes = entries+1, bytes+len(o.Value)
		}
	}
	if entries > 0 {
		b.command.Entries.observe(entries, bytes)
	}
}

// entriesRead returns how many entries a Get found, and their size.
func (b *batch) entriesRead() (entries, bytes int) {
	var replies []string
	switch cmd := b.cmd.(type) {
	case *redis.StringCmd:
		replies = []string{cmd.Val()}
	case *redis.StringSliceCmd:
		replies = cmd.Val()
	}
	for _, reply := range replies {
		if reply != "" {
			entries, bytes = entries+1, bytes+len(reply)
		}
	}
	return entries, bytes
}

// withOpKeys returns name followed by the key of each op.
func (b *batch) withOpKeys(name string) []any {
	return b.appendOpKeys(append(make([]any, 0, 1+len(b.ops)), name))
}

func (b *batch) appendOpKeys(args []any) []any {
	for _, o := range b.ops {
		args = append(args, o.Key)
	}
	return args
}

func (b *batch) evalArgs(to *Incarnation) []any {
	keys, argv := b.command.Keys, b.command.Args(b.ops, to)
	keyCount := len(keys)
	if keys == nil {
		keyCount = len(b.ops)
	}
	args := append(make([]any, 0, 3+keyCount+len(argv)), "evalsha", b.command.Script.sha, keyCount)
	if keys == nil {
		args = b.appendOpKeys(args)
	}
	for _, key := range keys {
		args = append(args, key)
	}
	return append(args, argv...)
}

// appendCmds appends what has to be sent for b.
func (b *batch) appendCmds(ctx context.Context, cmds []redis.Cmder) []redis.Cmder {
	if b.command.Verb == None {
		return cmds
	}
	if b.asking {
		cmds = append(cmds, redis.NewStatusCmd(ctx, "asking"))
	}
	return append(cmds, b.cmd)
}

// scriptUnknown reports whether Redis answered that it does not have the script.
func (b *batch) scriptUnknown() bool { return b.command.Verb == Eval && isNoScript(b.cmd.Err()) }

// evalSource replaces b.cmd with the same call, made with the script's source
// instead of its hash. That also teaches Redis the script.
func (b *batch) evalSource() {
	args := append([]any{"eval", b.command.Script.source}, b.cmd.Args()[2:]...)
	b.cmd = redis.NewStringSliceCmd(context.Background(), args...)
}

// decode hands the reply to the ops, or returns the error that they all get.
func (b *batch) decode() error {
	if b.command.Verb == None {
		return nil
	}
	if err := b.cmd.Err(); err != nil {
		if b.command.Verb == Get && isNoString(err) {
			return nil
		}
		return err
	}
	switch cmd := b.cmd.(type) {
	case *redis.StringCmd:
		b.ops[0].Reply = cmd.Val()
	case *redis.StringSliceCmd:
		if !b.decodeList(cmd.Val()) {
			return ErrBadReply
		}
	}
	return nil
}

func (b *batch) decodeList(replies []string) bool {
	if b.command.Verb == Get {
		return OneReplyEach(b.ops, replies)
	}
	for _, o := range b.ops {
		o.Replies = replies
	}
	return b.command.Decode == nil || b.command.Decode(b.ops, replies)
}
