package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tiercache/tiercache/outbox"
)

// maxWatchFile is the most bytes that a file of watches may have.
const maxWatchFile = 1 << 20

// watchFlags gives one watch, or names a file of them.
type watchFlags struct {
	Table   string   `placeholder:"NAME" help:"The table to watch."`
	Cache   string   `placeholder:"NAME" help:"The cache that holds its rows."`
	Key     []string `placeholder:"COLUMN" help:"The key's columns, in the order of a struct key's fields."`
	KeyExpr []string `placeholder:"SQL" sep:"none" help:"In place of --key, a part of the key, such as 'lower({email})'. Repeat it for each part."`
	Tag     []string `placeholder:"TEXT" sep:"none" help:"A tag, such as 'customer:{customer_id}'. Repeat it for each tag."`
	Columns []string `placeholder:"COLUMN" help:"The columns that the cached value is made of. An update of others invalidates nothing."`
	Each    string   `placeholder:"COLUMN" help:"A column that holds an array, and gives a key or a tag for each element."`
	Watches *string  `placeholder:"FILE" help:"In place of those flags, a list of watches in YAML or JSON. - is standard input."`
}

func (f watchFlags) read(ctx context.Context, con *console) ([]outbox.Watch, error) {
	hasFlags := f.Table != "" || f.Cache != "" || f.Each != "" || len(f.Key)+len(f.KeyExpr)+len(f.Tag)+len(f.Columns) > 0
	switch {
	case f.Watches != nil && hasFlags:
		return nil, usagef("give either --watches or the flags of one watch")
	case f.Watches != nil:
		watches, err := readWatchFile(ctx, *f.Watches, con)
		if err != nil {
			return nil, fmt.Errorf("--watches %s: %w", key(*f.Watches), err)
		}
		return watches, nil
	case !hasFlags:
		return nil, nil
	}
	w := outbox.Watch{Table: f.Table, Cache: f.Cache, KeyExpr: f.KeyExpr, Tags: f.Tag, Each: f.Each}
	for _, column := range f.Columns {
		w.Columns = append(w.Columns, strings.TrimSpace(column))
	}
	for _, column := range f.Key {
		w.Key = append(w.Key, strings.TrimSpace(column))
	}
	if err := checkWatch(w, watchFlagNames); err != nil {
		return nil, usageError{err}
	}
	return []outbox.Watch{w}, nil
}

// These put the library's complaints about a watch in the words that the user wrote.
var (
	watchFlagNames = strings.NewReplacer("outbox: watches[0].", "",
		"Table is", "--table is", "Cache is", "--cache is", "KeyExpr", "--key-expr", "Key is", "--key is", "Key and", "--key and", "Key,", "--key,", " Tags", " --tag",
		"Each is", "--each is", "Columns has", "--columns has")
	watchFieldNames = strings.NewReplacer("outbox: watches[0].", "",
		"Table is", "table is", "Cache is", "cache is", "KeyExpr", "key_expr", "Key is", "key is", "Key and", "key and", "Key,", "key,", " Tags", " tags",
		"Each is", "each is", "Columns has", "columns has")
)

func checkWatch(w outbox.Watch, names *strings.Replacer) error {
	if _, err := outbox.RemoveSQL(outbox.Config{Dialect: outbox.SQLite}, w); err != nil {
		return errors.New(names.Replace(err.Error()))
	}
	for _, text := range slices.Concat([]string{w.Table}, w.Key, w.KeyExpr, w.Tags, w.Columns) {
		if printable(text) != text { // Its escape would be printed, and the SQL would mean something else.
			return fmt.Errorf("%q has a control character, or is not UTF-8", text)
		}
	}
	for _, tag := range w.Tags {
		if strings.Count(tag, "{") != strings.Count(tag, "}") {
			return fmt.Errorf("the tag %q has a brace without its pair", tag)
		}
	}
	return nil
}

func readWatchFile(ctx context.Context, path string, con *console) ([]outbox.Watch, error) {
	text, err := con.read(ctx, func(stdin io.Reader) (string, error) {
		if path == "-" {
			return readText(stdin, maxWatchFile)
		}
		return readFile(path, maxWatchFile)
	})
	if err != nil {
		return nil, err
	}
	return parseWatches(text)
}

// parseWatches takes every document in text, so that files can be joined.
func parseWatches(text string) (watches []outbox.Watch, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, withAdvice(err, "The file must be YAML or JSON, in UTF-8. In YAML, indent with spaces, and put a text that has braces in quotes.")
		}
		for _, node := range itemsOf(document.Content[0]) {
			w, err := watchOf(node)
			if err != nil {
				return nil, err
			}
			watches = append(watches, w)
		}
	}
	if len(watches) == 0 {
		return nil, errors.New("it has no watches")
	}
	return watches, nil
}

// itemsOf returns the items of a list, with aliases resolved. A null is an empty list, and
// anything else is a list of one.
func itemsOf(node *yaml.Node) (items []*yaml.Node) {
	resolved := func(n *yaml.Node) *yaml.Node {
		if n.Kind == yaml.AliasNode {
			return n.Alias
		}
		return n
	}
	switch node = resolved(node); {
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			items = append(items, resolved(item))
		}
	case node.ShortTag() != "!!null":
		items = append(items, node)
	}
	return items
}

func watchOf(node *yaml.Node) (outbox.Watch, error) {
	const fieldNames = "table, cache, key, key_expr, tags, columns and each"
	if node.Kind != yaml.MappingNode {
		return outbox.Watch{}, fmt.Errorf("line %d: want a watch, which has the fields %s", node.Line, fieldNames)
	}
	fields := map[string][]string{}
	for pair := range slices.Chunk(node.Content, 2) {
		name := pair[0].Value
		texts, err := textsOf(pair[1])
		_, repeated := fields[name]
		switch {
		case !slices.Contains([]string{"table", "cache", "key", "key_expr", "tags", "columns", "each"}, name):
			err = errors.New("is unknown; the file is a list of watches, whose fields are " + fieldNames)
		case repeated:
			err = errors.New(`is there twice; start each watch with "- "`)
		case (name == "table" || name == "cache" || name == "each") && len(texts) > 1:
			err = errors.New("takes one name; write a watch for each")
		}
		if err != nil {
			return outbox.Watch{}, fmt.Errorf("line %d: the field %s %w", pair[0].Line, strconv.Quote(name), err)
		}
		fields[name] = texts
	}
	w := outbox.Watch{
		Table: strings.Join(fields["table"], ""), Cache: strings.Join(fields["cache"], ""),
		Key: fields["key"], KeyExpr: fields["key_expr"], Tags: fields["tags"],
		Columns: fields["columns"], Each: strings.Join(fields["each"], ""),
	}
	if err := checkWatch(w, watchFieldNames); err != nil {
		return w, fmt.Errorf("the watch at line %d: %w", node.Line, err)
	}
	return w, nil
}

// textsOf takes a list of texts, or one text. It refuses what may be several that have
// run together, because a trigger with the wrong tag would work and invalidate nothing.
func textsOf(node *yaml.Node) (texts []string, err error) {
	for _, item := range itemsOf(node) {
		switch {
		case item.Kind != yaml.ScalarNode || item.ShortTag() == "!!null":
			return nil, errors.New(`has something other than a text; put one that has braces, a "#" or ": " in quotes`)
		case item == node && strings.ContainsAny(item.Value, ",\n"):
			return nil, errors.New(`has a comma or several lines; write a list, as in ["a", "b"] or ["a,b"]`)
		}
		texts = append(texts, item.Value)
	}
	return texts, nil
}
