package outbox

import (
	"errors"
	"slices"
)

// InstallSQL returns the statements of [Outbox.Install], for a tool that runs migrations.
// They fail for a missing table or column. Only Install checks the columns' types, and adds
// the triggers that see MySQL's cascades and SQLite's REPLACE. Run reports what is amiss.
// Some statements contain semicolons, and none ends with one.
func InstallSQL(cfg Config, watches ...Watch) ([]string, error) {
	return script(cfg, watches, func(s schema, sets []triggerSet) []string {
		var trials, triggers []string
		for _, t := range sets {
			trials, triggers = append(trials, s.tryWatches(s, t)), append(triggers, s.createTriggers(s, t, layout{})...)
		}
		return slices.Concat(trials, s.createTables(s), []string{s.trialOfRows()}, s.createMembers(), triggers, s.mendTriggers(s, s.anySet()), s.upgradeTables(s))
	})
}

// RemoveSQL returns the statements of [Outbox.Remove].
func RemoveSQL(cfg Config, watches ...Watch) ([]string, error) {
	return script(cfg, watches, func(s schema, sets []triggerSet) (statements []string) {
		if create := s.createRegistry(s); create != "" { // Older tables have none.
			statements = []string{create}
		}
		for _, t := range sets {
			statements = append(statements, s.dropTriggers(s, t.name, nil)...)
		}
		return statements
	})
}

func script(cfg Config, watches []Watch, statements func(schema, []triggerSet) []string) ([]string, error) {
	cfg, err := cfg.resolve()
	if err := errors.Join(err, checkWatches(watches)); err != nil {
		return nil, err
	}
	s := schemaOf(cfg)
	list := statements(s, s.triggerSets(watches))
	if session := s.session(); session.prepare != "" {
		return slices.Concat([]string{session.prepare}, list, session.endScript), nil
	}
	return list, nil
}
