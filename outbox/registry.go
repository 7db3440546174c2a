package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
)

// registration is a row of the registry: the table that lists the sets of triggers which
// should exist. It outlasts a migration that drops them, so Run can tell that from a Remove.
//
// Triggers are never made from it. Whoever may write to it could otherwise have a KeyExpr
// run with the installer's privileges.
type registration struct {
	triggerSet
	shape string
}

// readRegistry leaves out the rows that it cannot understand.
func (c client) readRegistry(ctx context.Context) ([]registration, error) {
	list, err := queryAll(ctx, c, func(rows *sql.Rows) (r registration, err error) {
		var watches []byte
		if err := rows.Scan(&r.name, &watches, &r.namespace, &r.shape); err != nil {
			return r, err
		}
		if json.Unmarshal(watches, &r.watches) == nil && len(r.watches) > 0 && checkWatches(r.watches) == nil && c.setOf(r.name) == r.name {
			r.table = r.watches[0].Table
		}
		return r, nil
	}, "SELECT name, watches, namespace, shape FROM "+c.registry+" ORDER BY name")
	if err != nil {
		return nil, fmt.Errorf("reading table %s_watches, which Install makes: %w", c.name, err)
	}
	return slices.DeleteFunc(list, func(r registration) bool { return r.table == "" }), nil
}

// missingTable matches each database's error for that, by its code where the text may be translated.
var missingTable = regexp.MustCompile(`42P01|does not exist|Error 1146|no such table`)

// readAnyRegistry returns nothing for older tables, which have no registry.
func (c client) readAnyRegistry(ctx context.Context) ([]registration, error) {
	registry, err := c.readRegistry(ctx)
	if err != nil && missingTable.MatchString(err.Error()) {
		return nil, nil
	}
	return registry, err
}

// reread returns r as it is now, and whether it is still registered.
func (c client) reread(ctx context.Context, r registration) (registration, bool, error) {
	shapes, err := queryAll(ctx, c, scanOne[string], "SELECT shape FROM "+c.registry+" WHERE name = '"+r.name+"'")
	if len(shapes) == 0 {
		return r, false, err
	}
	return registration{r.triggerSet, shapes[0]}, true, nil
}

func isRegistered(list []registration, set string) bool {
	return slices.ContainsFunc(list, func(r registration) bool { return r.name == set })
}

// registryRow returns the columns and the values for an INSERT that registers t.
func (s schema) registryRow(t triggerSet) string {
	watches, _ := json.Marshal(t.watches) // It has only texts.
	return fmt.Sprintf("(name, watches, namespace, shape) VALUES ('%s', %s, %s, '%s')", t.name, s.textLiteral(string(watches)), s.textLiteral(t.namespace), shapeUnknown)
}

func (s schema) unregister(set string) string {
	return "DELETE FROM " + s.registry + " WHERE name = '" + set + "'"
}

// setShape does nothing if another process has changed r's shape meanwhile.
func (c client) setShape(ctx context.Context, r registration, shape string) error {
	_, err := c.exec(ctx, fmt.Sprintf("UPDATE %s SET shape = '%s' WHERE name = '%s' AND shape = %s", c.registry, shape, r.name, c.textLiteral(r.shape)))
	return err
}
