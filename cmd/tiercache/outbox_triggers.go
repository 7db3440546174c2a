package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/tiercache/tiercache/outbox"
)

type outboxTriggersCmd struct {
	Outbox outboxTarget `embed:""`
}

type triggerList struct {
	Database string       `json:"database"`
	Outbox   string       `json:"outbox"`
	Sets     []triggerSet `json:"triggers"`
}

type triggerSet struct {
	Name    string        `json:"name"`
	Table   string        `json:"table"`
	Watches []listedWatch `json:"watches"`
}

// listedWatch is an outbox.Watch, spelled as in a file of watches.
type listedWatch struct {
	Table   string   `json:"table"`
	Cache   string   `json:"cache"`
	Key     []string `json:"key,omitempty"`
	KeyExpr []string `json:"key_expr,omitempty"`
	Tags    []string `json:"tags,omitempty"`
	Columns []string `json:"columns,omitempty"`
	Each    string   `json:"each,omitempty"`
}

func (c *outboxTriggersCmd) Run(ctx context.Context, t *target, con *console) error {
	db, err := c.Outbox.connect(ctx, t.Timeout)
	if err != nil {
		return err
	}
	defer db.Close()
	box, _, err := c.Outbox.open(ctx, db, nil, outbox.Config{})
	if err != nil {
		return err
	}
	installed, err := box.Installed(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", db.Name, err)
	}
	list := triggerList{db.Name, c.Outbox.Name.OutboxTable, []triggerSet{}}
	for _, triggers := range installed {
		set := triggerSet{Name: triggers.Name, Table: triggers.Table}
		for _, w := range triggers.Watches {
			set.Watches = append(set.Watches, listedWatch(w))
		}
		list.Sets = append(list.Sets, set)
	}
	return con.print(list)
}

func (l triggerList) text() string {
	var t table
	if len(l.Sets) == 0 {
		t.row("Outbox %s in %s has no triggers.", l.Outbox, l.Database)
		return t.String()
	}
	t.row("Triggers\tTable\tCache\tWatch")
	for _, set := range l.Sets {
		if len(set.Watches) == 0 {
			t.row("%s\t%s\t?\tnot recorded, since an earlier release installed it", set.Name, printable(set.Table))
		}
		for _, w := range set.Watches {
			t.row("%s\t%s\t%s\t%s", set.Name, printable(set.Table), w.Cache, printable(w.text()))
		}
	}
	return t.String()
}

func (w listedWatch) text() string {
	var parts []string
	add := func(label string, texts ...string) {
		if text := strings.Join(texts, " "); text != "" {
			parts = append(parts, label+" "+text)
		}
	}
	add("key", w.Key...)
	add("key", w.KeyExpr...)
	for _, tag := range w.Tags {
		add("tag", tag)
	}
	add("columns", w.Columns...)
	add("each", w.Each)
	return strings.Join(parts, ", ")
}
