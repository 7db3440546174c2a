package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	messageMagic = "tm" + string(rune(Version))
	atOrigin     = 4
	atNameLen    = 12
	atName       = 13
)

// Topic says what a feed message is about.
type Topic byte

// The topics of feed messages.
const (
	TopicKeys       Topic = 'k' // Keys were invalidated.
	TopicAdded      Topic = 'a' // Keys were added to the filter.
	TopicGeneration Topic = 'g' // The control key's generation rose.
	TopicFilter     Topic = 'f' // The filter was replaced.
)

// NoCache is the cache of a TopicKeys message whose keys are texts that outboxes send each
// other. Every release ignores a cache that it lacks, and would take a new topic for a gap.
const NoCache = ""

// Message is a parsed feed message. Its topic says which of the last fields is set.
type Message struct {
	Topic  Topic
	Origin uint64 // The store that sent it.
	Cache  string

	Keys        []string
	Added       []uint64
	Generations Generations
}

// Generations is the state of a cache's control key, with some of its tag table.
type Generations struct {
	Latest   int64 // The counter, which only rises.
	Floor    int64 // Entries of an earlier generation are misses.
	Cleared  int64 // The generation of the last Clear.
	TagFloor int64 // The tag table has every tag after this generation.
	Tags     map[uint64]int64
}

var errMessage = errors.New("feed message is damaged or of an unknown version")

// MessageHead returns the start of a message, to which its body is appended.
func MessageHead(topic Topic, origin uint64, cache string) string {
	b := append([]byte(messageMagic), byte(topic))
	b = binary.BigEndian.AppendUint64(b, origin)
	return string(append(b, byte(len(cache)))) + cache
}

// AppendKey adds a key to a TopicKeys message.
func AppendKey(message []byte, key string) []byte {
	return append(binary.BigEndian.AppendUint16(message, uint16(len(key))), key...)
}

// AppendHash adds a key's hash to a TopicAdded message.
func AppendHash(message []byte, hash uint64) []byte {
	return binary.BigEndian.AppendUint64(message, hash)
}

// ParseHashes is the reverse of AppendHash. It reports false if raw ends within a hash.
func ParseHashes(raw string) ([]uint64, bool) { return hashes(raw), len(raw)%8 == 0 }

// TagName returns a tag's hash as the tag table spells it.
func TagName(tag uint64) string { return strconv.FormatUint(tag, 16) }

// ParseMessage parses a feed message.
func ParseMessage(raw string) (Message, error) {
	if len(raw) < atName || !strings.HasPrefix(raw, messageMagic) || len(raw) < atName+int(raw[atNameLen]) {
		return Message{}, errMessage
	}
	end := atName + int(raw[atNameLen])
	m := Message{Topic: Topic(raw[len(messageMagic)]), Origin: number(raw[atOrigin:atNameLen]), Cache: raw[atName:end]}
	var err error
	switch body := raw[end:]; m.Topic {
	case TopicKeys:
		m.Keys, err = parseKeys(body)
	case TopicAdded:
		if m.Added = hashes(body); len(body)%8 != 0 {
			err = errMessage
		}
	case TopicGeneration:
		m.Generations, err = ParseGenerations(body)
	case TopicFilter:
	default:
		err = errMessage
	}
	return m, err
}

func parseKeys(body string) ([]string, error) {
	var keys []string
	for body != "" {
		if len(body) < 2 || len(body) < 2+int(number(body[:2])) {
			return nil, errMessage
		}
		end := 2 + int(number(body[:2]))
		keys, body = append(keys, body[2:end]), body[end:]
	}
	return keys, nil
}

// WithoutTags returns a copy of the four numbers that begin a text which
// ParseGenerations accepts.
func WithoutTags(generations string) string {
	words := strings.SplitN(generations, " ", 5)
	return strings.Join(words[:min(len(words), 4)], " ")
}

// ParseGenerations parses what the control script publishes and returns: four
// decimal numbers, then a tag's name and generation for each tag, all separated
// by spaces.
func ParseGenerations(text string) (Generations, error) {
	words := strings.Fields(text)
	if len(words) < 4 || len(words)%2 != 0 {
		return Generations{}, fmt.Errorf("generations have %d words, want an even number from 4", len(words))
	}
	var g Generations
	var err error
	for i, n := range []*int64{&g.Latest, &g.Floor, &g.Cleared, &g.TagFloor} {
		if *n, err = strconv.ParseInt(words[i], 10, 64); err != nil {
			return Generations{}, fmt.Errorf("generation: %w", err)
		}
	}
	g.Tags = make(map[uint64]int64, len(words)/2-2)
	for i := 4; i < len(words); i += 2 {
		tag, err := strconv.ParseUint(words[i], 16, 64)
		if err == nil {
			g.Tags[tag], err = strconv.ParseInt(words[i+1], 10, 64)
		}
		if err != nil {
			return Generations{}, fmt.Errorf("tag table: %w", err)
		}
	}
	return g, nil
}
