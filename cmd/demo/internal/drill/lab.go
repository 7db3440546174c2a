package drill

import (
	"context"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/tiercache/tiercache/cmd/demo/internal/database"
	"github.com/tiercache/tiercache/cmd/demo/internal/progress"
	"github.com/tiercache/tiercache/cmd/demo/internal/redisserver"
)

// The ceiling of a fleet, which its instances split between them.
const (
	ceilingRate, ceilingBurst = 150, 20
	ceiling                   = ceilingRate + ceilingBurst
)

// The budget that the manual suggests, for the drills that share one.
const budgetRate, budgetBurst, budgetSlots = 500, 100, 12

const defaultQueryTime = 5 * time.Millisecond

// Scale sizes the drills.
type Scale struct {
	Size float64 // Multiplies numbers of orders, and rates.
	Time float64 // Multiplies lengths and TTLs.
	// Deadline is each read's. It may wait for half of that in a queue.
	Deadline time.Duration
	// RedisTimeout is each round trip's.
	RedisTimeout time.Duration
}

var (
	// Full is the scale that the targets are set for.
	Full = Scale{Size: 1, Time: 1, Deadline: time.Second, RedisTimeout: 100 * time.Millisecond}
	// Embedded is what miniredis can bear.
	Embedded = Scale{Size: 0.05, Time: 1, Deadline: 2 * time.Second, RedisTimeout: redisserver.EmbeddedTimeout}
)

func (s Scale) count(n int) int { return int(math.Round(float64(n) * s.Size)) }
func (s Scale) rows() int       { return s.count(500_000) }

func (s Scale) seconds(n float64) time.Duration {
	return time.Duration(n * s.Time * float64(time.Second))
}

// Lab is where drills run. Each run gets a new Redis and the same database.
type Lab struct {
	// Setup describes what both subjects share, a sentence at a time.
	Setup []string

	scale    Scale
	program  string
	db       *database.Database
	progress io.Writer
}

// Open creates the database. program is the redis-server to start, or empty
// for the embedded one. Progress goes to status.
func Open(ctx context.Context, program string, scale Scale, status io.Writer) (lab *Lab, err error) {
	redis := redisserver.EmbeddedName
	if program != "" {
		if redis, err = redisserver.Version(ctx, program); err != nil {
			return nil, err
		}
	}
	bar := progress.Start(status, fmt.Sprintf("creating %d orders", scale.rows()))
	defer bar.End()
	db, err := database.Open(ctx, "", scale.rows())
	if err != nil {
		return nil, err
	}
	lab = &Lab{scale: scale, program: program, db: db, progress: status, Setup: []string{
		fmt.Sprintf("Redis: %s, started anew for each run, with a timeout of %v.", redis, scale.RedisTimeout),
		fmt.Sprintf("Database: %d orders in SQLite, behind %d connections. Each query holds one for an added %v.", scale.rows(), database.PoolSize, defaultQueryTime),
		fmt.Sprintf("A read has %v from when it was due. tiercache's ceiling is %d queries/s, plus a burst of %d.", scale.Deadline, ceilingRate, ceilingBurst),
	}}
	if scale != Full {
		lab.Setup = append(lab.Setup, fmt.Sprintf(
			"These runs are at %g%% of full size, so targets that depend on size or speed are not judged. Full size needs redis-server on the path.", 100*scale.Size))
	}
	return lab, nil
}

// Close removes the database.
func (l *Lab) Close() error { return l.db.Close() }

// Run puts both subjects through each of d's scenarios.
func (l *Lab) Run(ctx context.Context, d Drill) ([]Comparison, error) {
	var all []Comparison
	for _, sc := range d.runs(l.scale) {
		c := Comparison{Drill: d.Name, Variant: sc.variant, About: sc.about, Length: sc.length}
		for _, e := range sc.events {
			c.Events = append(c.Events, Event{e.at, e.label})
		}
		var err error
		if c.Plain, err = l.measure(ctx, c.Title(), sc, plain); err != nil {
			return nil, err
		}
		if c.Tiercache, err = l.measure(ctx, c.Title(), sc, tiercache); err != nil {
			return nil, err
		}
		c.Outcome = sc.decidedBy.outcome(c.Plain, c.Tiercache)
		for _, t := range sc.targets(c.Plain, c.Tiercache) {
			if t.fullSizeOnly && l.scale != Full {
				t.Verdict = NotJudged
			}
			c.Targets = append(c.Targets, t)
		}
		all = append(all, c)
	}
	return all, nil
}

func (l *Lab) measure(ctx context.Context, title string, sc scenario, sub subject) (Result, error) {
	label := title + ", " + sub.name
	bar := progress.Start(l.progress, label)
	defer bar.End()
	st := &stage{scenario: sc, lab: l}
	defer st.close()
	if err := st.set(ctx, sub); err != nil {
		return Result{}, fmt.Errorf("%s: %w", label, err)
	}
	result, err := st.play(ctx, bar)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", label, err)
	}
	result.Subject = sub.name
	return result, nil
}

func (l *Lab) startRedis(ctx context.Context) (redisserver.Server, error) {
	if l.program == "" {
		return redisserver.StartEmbedded(ctx)
	}
	return redisserver.Start(ctx, l.program)
}
