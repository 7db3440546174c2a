package main

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"
)

const (
	libraryPath = "github.com/tiercache/tiercache"
	// mostRebuilds caps -rounds, since one rebuild takes seconds.
	mostRebuilds     = 3
	mostBytesPerType = 200_000
)

//go:embed service/*.tmpl
var serviceTemplates embed.FS

// valueTypes name the service's structs. Each has a field of its own, because Go
// compiles generic code only once for types that have the same underlying type.
var valueTypes = []string{"User", "Order", "Product", "Invoice", "Session", "Review", "Shipment", "Coupon", "Seller", "Cart", "Payment", "Article"}

func buildCost(ctx context.Context, b *bench) (table, error) {
	types := valueTypes[:max(b.scaled(len(valueTypes)), 2)]
	t := table{
		title: "Build time and binary size",
		about: fmt.Sprintf("A package has %d caches of distinct struct types, and a package of three lines uses it. "+
			"The time is the processor time to compile both after an edit to the first, without linking.", len(types)),
		header: []string{"Entrant", "Rebuild", "Fastest – slowest", "Binary with one type", "Binary with all", "Each further type"},
	}
	dir, err := os.MkdirTemp("", "bench-build")
	if err != nil {
		return t, err
	}
	defer os.RemoveAll(dir)

	var c contest
	perType := map[string]float64{}
	for _, name := range b.entrants(tiercache, sturdy, bareOtter) {
		s := service{dir: filepath.Join(dir, name), entrant: name}
		r := &runner{name: name}
		one, all, err := s.measure(ctx, r, types, min(b.rounds, mostRebuilds))
		if err != nil {
			return t, fmt.Errorf("%s: %w", name, err)
		}
		c.runners, perType[name] = append(c.runners, r), (all-one)/float64(len(types)-1)
		times := r.sorted(func(r round) float64 { return r.nanos })
		t.add(name, formatNanos(r.median().nanos), formatNanos(times[0])+" – "+formatNanos(times[len(times)-1]),
			formatFileSize(one), formatFileSize(all), formatFileSize(perType[name]))
	}
	ours, peer := c.find(tiercache), c.find(sturdy)
	if ours != nil && peer != nil {
		ratio := ours.median().nanos / peer.median().nanos
		t.judge("tiercache: a rebuild of at most 1× "+sturdy, formatRatio(ratio), ratio <= 1)
	}
	if ours != nil {
		size := perType[tiercache]
		t.judge("tiercache: under "+formatFileSize(mostBytesPerType)+" for each further type", formatFileSize(size), size < mostBytesPerType)
	}
	return t, nil
}

func formatFileSize(n float64) string { return withUnit(n, 1000, "B", "KB", "MB") }

// service is a generated module that uses one entrant.
type service struct{ dir, entrant string }

// measure gives r a round for each rebuild, and returns the binary's size with one type and with all.
func (s service) measure(ctx context.Context, r *runner, types []string, rebuilds int) (one, all float64, err error) {
	if err := s.create(ctx); err != nil {
		return 0, 0, err
	}
	if err := s.edit(types[:1]); err != nil {
		return 0, 0, err
	}
	// This also compiles the dependencies, which a rebuild finds in the build cache.
	if one, err = s.binarySize(ctx, types[:1]); err != nil {
		return 0, 0, err
	}
	for range rebuilds {
		took, err := s.rebuild(ctx, types)
		if err != nil {
			return 0, 0, err
		}
		r.rounds = append(r.rounds, round{nanos: float64(took)})
	}
	all, err = s.binarySize(ctx, types)
	return one, all, err
}

// create starts the module with this one's requirements, and so with the same version of each entrant.
func (s service) create(ctx context.Context) error {
	library, _, err := runIn(ctx, ".", "go", "list", "-m", "-f", "{{.Dir}}", libraryPath)
	if err != nil {
		return err
	}
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(library, "bench", name))
		if err := errors.Join(err, s.write(name, text)); err != nil {
			return err
		}
	}
	_, _, err = runIn(ctx, s.dir, "go", "mod", "edit", "-module=service", "-replace="+libraryPath+"="+library)
	return err
}

// edit writes the sources, with a constant that no earlier build has seen.
func (s service) edit(types []string) error {
	templates, err := template.ParseFS(serviceTemplates, "service/*.tmpl")
	if err != nil {
		return err
	}
	data := map[string]any{"Types": types, "Edit": time.Now().UnixNano()}
	for file, name := range map[string]string{"main.go": "main", "api/api.go": "api", "store/store.go": "store", "store/caches.go": s.entrant} {
		var text bytes.Buffer
		if err := errors.Join(templates.ExecuteTemplate(&text, name+".tmpl", data), s.write(file, text.Bytes())); err != nil {
			return err
		}
	}
	return nil
}

func (s service) write(name string, text []byte) error {
	file := filepath.Join(s.dir, name)
	return errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, text, 0o644))
}

func (s service) rebuild(ctx context.Context, types []string) (time.Duration, error) {
	if err := s.edit(types); err != nil {
		return 0, err
	}
	compiled, took, err := runIn(ctx, s.dir, "go", "build", "-v", "./api")
	if want := []string{"service/store", "service/api"}; err == nil && !slices.Equal(strings.Fields(compiled), want) {
		err = fmt.Errorf("the rebuild compiled %q, want %q", compiled, want)
	}
	return took, err
}

// binarySize links the service, and runs it to see that each of its caches answers.
func (s service) binarySize(ctx context.Context, types []string) (float64, error) {
	binary := filepath.Join(s.dir, "service.exe")
	if _, _, err := runIn(ctx, s.dir, "go", "build", "-buildvcs=false", "-o", binary); err != nil {
		return 0, err
	}
	out, _, err := runIn(ctx, s.dir, binary)
	if err != nil {
		return 0, err
	}
	if want := strings.Join(types, " "); out != want {
		return 0, fmt.Errorf("the service printed %q, want %q", out, want)
	}
	info, err := os.Stat(binary)
	if err != nil {
		return 0, err
	}
	return float64(info.Size()), nil
}

// runIn returns a command's output, and the processor time that it and its children took.
func runIn(ctx context.Context, dir, name string, args ...string) (string, time.Duration, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", 0, fmt.Errorf("%v: %w\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out)), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), nil
}
