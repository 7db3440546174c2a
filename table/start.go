package table

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

// installFor is how long Start keeps trying while a table's lock is taken.
const installFor = 30 * time.Second

// isBusy matches what the databases say of a lock that they did not get. Their codes are in the drivers' types.
var isBusy = regexp.MustCompile(`(?i)lock (wait )?timeout|deadlock|is locked|55P03|40P01`)

// Start compares every declaration with the database, and returns one error that names all the
// mistakes. If there are none, it installs the triggers that are missing, and runs the outbox until
// Close. It does not wait for Redis, and any number of processes may call it at once.
//
// It may be called again, after it has failed or after further declarations.
func (db *DB) Start(ctx context.Context) error {
	db.starting.Lock()
	defer db.starting.Unlock()
	if db.life.Err() != nil {
		return tiered.ErrClosed
	}
	plans, err := db.check(ctx)
	if err != nil {
		return err
	}
	if err := db.install(ctx, plans); err != nil {
		return fmt.Errorf("table: %w\ntable: if this role may not make triggers, have a migration run the statements of DB.InstallSQL", err)
	}
	if err := db.runOutbox(); err != nil {
		return err
	}
	for _, p := range plans {
		if p.plan.CompareAndSwap(nil, p) {
			close(p.started)
		}
	}
	return nil
}

// check returns the plans, in an order that does not depend on that of the declarations.
func (db *DB) check(ctx context.Context) (plans []*plan, err error) {
	var session mistakes
	if err := db.dialect.checkSession(ctx, db.primary, &session); err != nil {
		return nil, fmt.Errorf("table: reading the connections' settings: %w", err)
	}
	errs := mapped(session, func(mistake error) error { return fmt.Errorf("table: %w", mistake) })
	declarations, relations := db.declared(), map[string]*relation{}
	for _, d := range declarations {
		var found mistakes
		if name := d.query.Table; name != "" {
			if relations[name] == nil {
				if relations[name], err = db.dialect.describe(ctx, db.primary, name); err != nil {
					return nil, fmt.Errorf("table: reading about %q: %w", name, err)
				}
			}
			siblings := slices.DeleteFunc(slices.Clone(declarations), func(other *declaration) bool { return other.query.Table != name })
			var p *plan
			if p, found, err = makePlan(ctx, d, relations[name], siblings); err != nil {
				return nil, fmt.Errorf("table: checking the %v: %w", d, err)
			}
			plans = append(plans, p)
		}
		for _, mistake := range slices.Concat(d.mistakes, found) {
			errs = append(errs, fmt.Errorf("table: %v: %w", d, mistake))
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	slices.SortFunc(plans, func(a, b *plan) int { return strings.Compare(a.name, b.name) })
	return plans, nil
}

func watchesOf(plans []*plan) []outbox.Watch {
	return mapped(plans, func(p *plan) outbox.Watch { return p.watch })
}

// clearUnwatched clears the caches that have no triggers. Redis may still have their entries from a
// time when they had. That comes before the install, since others start to read once that is done.
func (db *DB) clearUnwatched(ctx context.Context, plans []*plan) error {
	watched, err := db.watchedCaches(ctx)
	if err != nil {
		return err
	}
	var clearing errgroup.Group
	for _, p := range plans {
		if !slices.Contains(watched, p.name) {
			clearing.Go(func() error { return p.cache.Clear(ctx) })
		}
	}
	return clearing.Wait()
}

func (db *DB) watchedCaches(ctx context.Context) (names []string, err error) {
	err = whileBusy(ctx, func() error {
		installed, err := db.box.Installed(ctx)
		for _, triggers := range installed {
			names = append(names, mapped(triggers.Watches, func(w outbox.Watch) string { return w.Cache })...)
		}
		return err
	})
	return names, err
}

func (db *DB) install(ctx context.Context, plans []*plan) error {
	if err := db.clearUnwatched(ctx, plans); err != nil {
		return err
	}
	return whileBusy(ctx, func() error { return db.box.Install(ctx, watchesOf(plans)...) })
}

// whileBusy repeats a step that has failed for want of a lock. The pauses let the table's writers through.
func whileBusy(ctx context.Context, step func() error) error {
	for end := time.Now().Add(installFor); ; {
		err := step()
		if err == nil || !isBusy.MatchString(err.Error()) || time.Now().After(end) {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		case <-time.After(time.Second + rand.N(time.Second)):
		}
	}
}

func (db *DB) runOutbox() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.life.Err() != nil {
		return tiered.ErrClosed
	}
	if !db.isRunning {
		db.isRunning = true
		db.running.Go(func() {
			if err := db.box.Run(db.life); err != nil && db.life.Err() == nil {
				db.cfg.Logger.Error("tiercache: the outbox has stopped before its DB was closed", "cause", err)
			}
		})
	}
	return nil
}

// InstallSQL checks the declarations as Start does, and returns the statements that make their
// triggers. Once a migration has run those, Start needs no privilege to change the schema.
// Some statements contain semicolons, and none ends with one.
func (db *DB) InstallSQL(ctx context.Context) ([]string, error) {
	plans, err := db.check(ctx)
	if err != nil {
		return nil, err
	}
	return outbox.InstallSQL(db.outboxConfig(), watchesOf(plans)...)
}

// Prune drops the triggers that other declarations have left on the declared tables. Call it
// when a deploy that changed them is over, and only if nothing else watches those tables through
// this outbox, since its caches would no longer follow their writes.
func (db *DB) Prune(ctx context.Context) error {
	plans, err := db.check(ctx)
	if err != nil {
		return err
	}
	before, err := db.watchedCaches(ctx)
	if err != nil {
		return err
	}
	if err := whileBusy(ctx, func() error { return db.box.Prune(ctx, watchesOf(plans)...) }); err != nil {
		return err
	}
	after, err := db.watchedCaches(ctx)
	if err != nil {
		return err
	}
	// A rollback whose triggers come from a migration would otherwise find the old entries.
	dropped := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
	if len(dropped) == 0 {
		return nil
	}
	return db.box.Add(ctx, db.primary, mapped(dropped, outbox.Clear)...)
}
