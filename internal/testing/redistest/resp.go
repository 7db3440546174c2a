package redistest

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Reply is one value of Redis's protocol, in RESP2 or RESP3.
type Reply struct {
	Kind  byte    // The first byte on the wire, such as '$' for a string.
	Text  string  // The content of anything but a list or a map.
	Items []Reply // The items of a list, or the keys and values of a map.
	Null  bool    // It is the null string or the null list of RESP2.
}

// IsError reports whether r is an error.
func (r Reply) IsError() bool { return r.Kind == '-' || r.Kind == '!' }

// The kinds that start with a length, by what the length counts.
const (
	kindsWithBytes = "$=!"
	kindsWithItems = "*~>"
	kindWithPairs  = '%'
)

func readValue(r *bufio.Reader) (Reply, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return Reply{}, err
	}
	v := Reply{Kind: line[0]}
	rest := strings.TrimSuffix(line[1:], "\r\n")
	if !v.hasBytes() && !v.hasItems() {
		v.Text = rest
		return v, nil
	}
	length, err := strconv.Atoi(rest)
	switch {
	case err != nil:
		return Reply{}, fmt.Errorf("reading a length: %w", err)
	case length < 0:
		v.Null = true
		return v, nil
	case v.hasBytes():
		data := make([]byte, length+len("\r\n"))
		_, err := io.ReadFull(r, data)
		v.Text = string(data[:length])
		return v, err
	case v.Kind == kindWithPairs:
		length *= 2
	}
	v.Items = make([]Reply, length)
	for i := range v.Items {
		if v.Items[i], err = readValue(r); err != nil {
			return Reply{}, err
		}
	}
	return v, nil
}

func (r Reply) hasBytes() bool { return strings.IndexByte(kindsWithBytes, r.Kind) >= 0 }

func (r Reply) hasItems() bool {
	return r.Kind == kindWithPairs || strings.IndexByte(kindsWithItems, r.Kind) >= 0
}

// writeTo leaves any error in w, whose Flush returns it.
func (r Reply) writeTo(w *bufio.Writer) {
	line := func(text string) {
		_, _ = w.WriteString(text)
		_, _ = w.WriteString("\r\n")
	}
	_ = w.WriteByte(r.Kind)
	switch {
	case r.Null:
		line("-1")
	case r.hasBytes():
		line(strconv.Itoa(len(r.Text)))
		line(r.Text)
	case r.Kind == kindWithPairs:
		line(strconv.Itoa(len(r.Items) / 2))
	case r.hasItems():
		line(strconv.Itoa(len(r.Items)))
	default:
		line(r.Text)
	}
	for _, item := range r.Items {
		item.writeTo(w)
	}
}
