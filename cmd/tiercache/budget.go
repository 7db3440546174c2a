package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

// memberTime is how long the ledger keeps a member that does not report. Only a report
// removes one, so the ledger of a fleet that was killed still lists them all.
const memberTime = 3 * time.Second

type budgetCmd struct {
	Show     budgetShowCmd     `cmd:"" default:"withargs" help:"Show each budget's figures, and what its members use."`
	Override budgetOverrideCmd `cmd:"" help:"Replace some of a budget's figures for the whole fleet."`
	Reset    budgetResetCmd    `cmd:"" help:"Remove the override, so that each process uses its own figures."`
}

// limits is limiter.Limits with names for JSON. A zero field is not set.
type limits struct {
	Rate        float64 `json:"rate,omitempty"`
	Burst       int     `json:"burst,omitempty"`
	MaxInFlight int     `json:"max_in_flight,omitempty"`
}

func (l limits) String() string {
	var parts []string
	if l.Rate > 0 {
		parts = append(parts, fmt.Sprintf("rate %.8g/s", l.Rate))
	}
	if l.Burst > 0 {
		parts = append(parts, fmt.Sprint("burst ", l.Burst))
	}
	if l.MaxInFlight > 0 {
		parts = append(parts, fmt.Sprint("max in flight ", l.MaxInFlight))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

type budgetList struct {
	Budgets []budgetState `json:"budgets"`

	ifNone string
}

type budgetState struct {
	Name     string   `json:"name"`
	Override limits   `json:"override"`
	Members  []member `json:"members"`
}

type member struct {
	ID string `json:"id"`
	// Limits are the fleet's figures as this member has them, after any override.
	Limits    limits  `json:"limits"`
	RateShare float64 `json:"rate_share"`
	SlotShare float64 `json:"slot_share"`
	LoadRate  float64 `json:"loads_per_second"`
	InFlight  int     `json:"in_flight"`
}

type budgetShowCmd struct {
	Name string `arg:"" optional:"" help:"The name that the services give to Store.Limiter. With it, each member is listed too."`
}

func (c *budgetShowCmd) Run(ctx context.Context, t *target, con *console) error {
	s, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	found := listing{s.prefix: {c.Name}}
	if c.Name == "" {
		found, err = s.list(ctx, budgetKind)
	} else {
		err = s.require(ctx, budgetKind, c.Name)
	}
	if err != nil {
		return err
	}
	list := budgetList{Budgets: []budgetState{}, ifNone: found.describe(budgetKind, s.prefix)}
	for _, name := range found[s.prefix] {
		state, err := s.readBudget(ctx, name)
		if err != nil {
			return err
		}
		list.Budgets = append(list.Budgets, state)
	}
	if c.Name != "" {
		return con.print(withMembers{list})
	}
	return con.print(list)
}

func (s *server) readOverride(ctx context.Context, name string) (limits, error) {
	f, err := s.fields(ctx, format.BudgetKey(s.prefix, name), format.OverrideField)
	return limits(format.ParseOverride(format.Unseal(f[0]))), err
}

func (s *server) readBudget(ctx context.Context, name string) (state budgetState, err error) {
	ledger := format.BudgetKey(s.prefix, name)
	state = budgetState{Name: name, Members: []member{}}
	if state.Override, err = s.readOverride(ctx, name); err != nil {
		return state, err
	}
	now, err := s.now(ctx, ledger)
	if err != nil {
		return state, err
	}
	head, err := s.fields(ctx, ledger, format.LedgerField)
	if err != nil {
		return state, err
	}
	seatCount, ok := format.ParseSeatCount(format.Unseal(head[0]))
	if !ok {
		return state, fmt.Errorf("the ledger of %s is damaged, or a later release wrote it", name)
	}
	seats := make([]string, seatCount)
	for i := range seats {
		seats[i] = strconv.Itoa(i)
	}
	for batch := range slices.Chunk(seats, batchSize) {
		records, err := s.fields(ctx, ledger, batch...)
		if err != nil {
			return state, err
		}
		for _, record := range records {
			if seat, ok := format.ParseSeat(format.Unseal(record)); ok && now.Sub(timeOf(seat.Reported)) <= memberTime {
				state.Members = append(state.Members, memberIn(seat))
			}
		}
	}
	return state, nil
}

func memberIn(seat format.Seat) member {
	figures := limits(seat.Status.Limits)
	figures.Rate = min(figures.Rate, math.MaxFloat64) // JSON has no infinity.
	return member{seat.ID, figures, seat.RateShare, seat.SlotShare, seat.Status.LoadRate, seat.Status.PeakInFlight}
}

func (l budgetList) text() string {
	var texts []string
	for _, b := range l.Budgets {
		texts = append(texts, b.text())
	}
	return cmp.Or(strings.Join(texts, "\n"), l.ifNone)
}

func (b budgetState) text() string {
	var figures []limits // Members differ during a deploy.
	var loadRate float64
	var inFlight int
	holders := map[limits]int{}
	for _, m := range b.Members {
		if holders[m.Limits]++; holders[m.Limits] == 1 {
			figures = append(figures, m.Limits)
		}
		loadRate, inFlight = loadRate+m.LoadRate, inFlight+m.InFlight
	}
	var t table
	t.row("Budget\t%s", b.Name)
	t.row("Members\t%d", len(b.Members))
	for _, l := range figures {
		t.row("In force\t%s, for %s", l, count(holders[l], "member"))
	}
	t.row("Override\t%s", b.Override)
	t.row("In use\t%.0f loads/s, up to %d in flight", loadRate, inFlight)
	return t.String()
}

// withMembers is a list of one budget, whose text has a line for each member.
type withMembers struct{ budgetList }

func (w withMembers) text() string {
	var t table
	t.row("MEMBER\tSHARE OF RATE\tSHARE OF SLOTS\tLOADS/S\tIN FLIGHT")
	for _, m := range w.Budgets[0].Members {
		t.row("%s\t%.1f%%\t%.1f%%\t%.0f\t%d", m.ID, 100*m.RateShare, 100*m.SlotShare, m.LoadRate, m.InFlight)
	}
	return w.budgetList.text() + "\n" + t.String()
}

type budgetOverrideCmd struct {
	Name        string   `arg:"" help:"The budget's name."`
	Rate        *float64 `placeholder:"N" help:"Loads per second."`
	Burst       *int     `placeholder:"N" help:"Loads that may start at once after a quiet spell."`
	MaxInFlight *int     `placeholder:"N" help:"Loads running at once."`
}

// Run keeps the figures of an earlier override that it is not given. Otherwise, lowering
// one figure would quietly raise another.
func (c *budgetOverrideCmd) Run(ctx context.Context, t *target, con *console) error {
	if c.Rate == nil && c.Burst == nil && c.MaxInFlight == nil {
		return usagef("give --rate, --burst or --max-in-flight")
	}
	if !unsetOrPositive(c.Rate) || !unsetOrPositive(c.Burst) || !unsetOrPositive(c.MaxInFlight) {
		return usagef(`each figure must be more than 0; "budget reset" removes an override`)
	}
	return changeOverride(ctx, t, con, c.Name, func(l limits) limits {
		return limits{*cmp.Or(c.Rate, &l.Rate), *cmp.Or(c.Burst, &l.Burst), *cmp.Or(c.MaxInFlight, &l.MaxInFlight)}
	})
}

func unsetOrPositive[N int | float64](n *N) bool {
	return n == nil || (*n > 0 && !math.IsInf(float64(*n), 1))
}

type budgetResetCmd struct {
	Name string `arg:"" help:"The budget's name."`
}

func (c *budgetResetCmd) Run(ctx context.Context, t *target, con *console) error {
	return changeOverride(ctx, t, con, c.Name, func(limits) limits { return limits{} })
}

type overrideChange struct {
	Budget   string `json:"budget"`
	Previous limits `json:"previous"`
	Override limits `json:"override"`
}

func (c overrideChange) text() string {
	return fmt.Sprintf("The override of %s is now: %s. It was: %s.", c.Budget, c.Override, c.Previous)
}

func changeOverride(ctx context.Context, t *target, con *console, name string, change func(limits) limits) error {
	s, err := t.connectTo(ctx, budgetKind, name)
	if err != nil {
		return err
	}
	defer s.Close()
	previous, err := s.readOverride(ctx, name)
	if err != nil {
		return err
	}
	store, err := s.newStore(l2.Config{})
	if err != nil {
		return err
	}
	defer store.Close()
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	override := change(previous)
	if err := store.OverrideLimits(ctx, name, limiter.Limits(override)); err != nil {
		return withAdvice(fmt.Errorf("the change was not confirmed: %w", err), retryAdvice)
	}
	return con.print(overrideChange{name, previous, override})
}
