package transport

import (
	"context"
	"slices"
	"strings"
)

const scanCount = 1000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// Scan returns what follows prefix in each key that starts with it, sorted. It is for tests
// alone: it walks every master, past the breakers, and under the timeouts of the user's client.
func (t *Transport) Scan(ctx context.Context, prefix string) (rests []string, err error) {
	for _, n := range t.Nodes() {
		keys := n.userClient.Scan(ctx, 0, globEscaper.Replace(prefix)+"*", scanCount).Iterator()
		for key := range keys.Vals(ctx) {
			rests = append(rests, strings.TrimPrefix(key, prefix))
		}
		if err := keys.Err(); err != nil {
			return nil, err
		}
	}
	slices.Sort(rests)
	return slices.Compact(rests), nil
}
