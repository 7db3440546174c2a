package redistest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Refuse answers the commands that start with words with an error. Scripts can
// still call them: see [RefuseInScripts].
func Refuse(message string, words ...string) Edit {
	return func(r *Request) {
		if r.Is(words...) {
			r.Refuse(message)
		}
	}
}

// RefuseInScripts makes command fail when a script calls it. As in Redis,
// redis.call then ends the script, whose earlier writes stay, and redis.pcall
// returns the error. Scripts keep their hashes, as far as the client can tell.
func RefuseInScripts(message, command string) Edit {
	prologue := fmt.Sprintf(`local redis = setmetatable({
		call = function(name, ...) if name:lower() == %[1]q then error({err = %[2]q}) end return redis.call(name, ...) end,
		pcall = function(name, ...) if name:lower() == %[1]q then return {err = %[2]q} end return redis.pcall(name, ...) end,
	}, {__index = redis}) `, strings.ToLower(command), message)
	hash := func(source string) string { return redis.NewScript(source).Hash() }
	var editedHashes sync.Map
	return func(r *Request) {
		switch {
		case len(r.Args) < 2:
		case r.Is("eval"):
			editedHashes.Store(hash(r.Args[1]), hash(prologue+r.Args[1]))
			r.Args[1] = prologue + r.Args[1]
		case r.Is("evalsha"):
			if edited, ok := editedHashes.Load(r.Args[1]); ok {
				r.Args[1] = edited.(string)
			} else { // The server may have the script from a client that bypasses the relay.
				r.Refuse("NOSCRIPT No matching script. Please use EVAL.")
			}
		}
	}
}

// WithoutInfoFields removes fields from the reply to INFO.
func WithoutInfoFields(fields ...string) Edit {
	return editInfo(func(line string) string {
		if field, _, _ := strings.Cut(line, ":"); slices.Contains(fields, field) {
			return ""
		}
		return line
	})
}

// WithInfoField replaces the value of a field in the reply to INFO.
func WithInfoField(field, value string) Edit {
	return editInfo(func(line string) string {
		if strings.HasPrefix(line, field+":") {
			return field + ":" + value + "\r\n"
		}
		return line
	})
}

func editInfo(editLine func(string) string) Edit {
	return func(r *Request) {
		if !r.Is("info") {
			return
		}
		r.EditReply(func(reply *Reply) {
			var edited strings.Builder
			for line := range strings.Lines(reply.Text) {
				edited.WriteString(editLine(line))
			}
			reply.Text = edited.String()
		})
	}
}

// RefuseAcrossSlots refuses a command whose keys are in different slots, as a
// proxy in front of several shards does. The exceptions are the commands that
// the proxy splits, such as "mget". It knows the keys of EVAL, EVALSHA, MGET and DEL.
//
// It is stricter than a real proxy: keys are in one slot only if they have the
// same hash tag.
func RefuseAcrossSlots(exceptions ...string) Edit {
	return func(r *Request) {
		keys := r.keys()
		elsewhere := func(key string) bool { return hashTag(key) != hashTag(keys[0]) }
		if !slices.Contains(exceptions, r.Args[0]) && slices.ContainsFunc(keys, elsewhere) {
			r.Refuse("CROSSSLOT Keys in request don't hash to the same slot")
		}
	}
}

// PrefixKeys puts prefix before each key, as a client's hook may. It leaves
// channels alone. It knows the keys of GET, and those that [RefuseAcrossSlots] knows.
func PrefixKeys(prefix string) Edit {
	return func(r *Request) {
		keys := r.keys()
		for i := range keys {
			keys[i] = prefix + keys[i]
		}
	}
}

// keys returns the part of Args that is keys.
func (r *Request) keys() []string {
	switch {
	case r.Is("get") || r.Is("mget") || r.Is("del"):
		return r.Args[1:]
	case (r.Is("eval") || r.Is("evalsha")) && len(r.Args) > 3:
		if count, err := strconv.Atoi(r.Args[2]); err == nil && count >= 0 && 3+count <= len(r.Args) {
			return r.Args[3 : 3+count]
		}
	}
	return nil
}

// hashTag returns the part of key that decides its slot.
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
		return tag
	}
	return key
}
