package valuediff

import (
	"slices"
	"strings"
)

// PathsInAnyOrder returns the paths at which two values differ, apart from the order of their
// lists. It calls the same methods of theirs as [Find] does.
//
// A list in another order seems to differ in every field. So each path is judged by the parts
// that lie there in all the elements together, and a field that differs anyway, such as a
// clock, does not keep the others from matching.
func PathsInAnyOrder(a, b any) []string {
	var inOrder []string
	for _, d := range Find(a, b) {
		inOrder = append(inOrder, d.Path)
	}
	if len(inOrder) == 0 {
		return nil
	}
	x, y := digestOf(a, nil), digestOf(b, nil)
	if x.incomplete() || y.incomplete() {
		return inOrder
	}
	var changed []string
	for _, path := range slices.Concat(x.paths, y.paths) {
		if x.byPath[path] != y.byPath[path] {
			changed = withPath(changed, path)
		}
	}
	// Each path may have the same parts as before, and yet they may be in other elements.
	if digestOf(a, changed).whole != digestOf(b, changed).whole {
		for _, path := range inOrder {
			changed = withPath(changed, path)
		}
	}
	return changed
}

// Covers reports whether path is outer, or lies inside it.
func Covers(outer, path string) bool {
	rest, inside := strings.CutPrefix(path, outer)
	return inside && (outer == "" || rest == "" || rest[0] == '.' || rest[0] == '[')
}

// withPath adds path, unless one of paths covers it or there is no room.
func withPath(paths []string, path string) []string {
	if len(paths) == maxFound || slices.ContainsFunc(paths, func(outer string) bool { return Covers(outer, path) }) {
		return paths
	}
	return append(paths, path)
}
