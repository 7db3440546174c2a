//go:build release

// Package mixed_test checks that a process built from an earlier release can
// share one Redis with a process built from the working tree, as happens during
// every upgrade and rollback. It needs the repository's history. Run make
// test-mixed.
//
// Both processes are the program in the driver directory. To test other key or
// value types, add a line to driver/kinds.go. To make another call, add an Op to
// driver/protocol and a case to the driver's handle method.
package mixed_test

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const (
	root      = "../../../.."
	driverDir = "internal/testing/suites/mixed/driver"
)

var base = flag.String("base", "72e742b", "the commit of the earlier release; the default is the last release")

// release is the driver, built against one version of the library.
type release struct{ name, program string }

// TestMain builds these before any test runs.
var earlier, current = release{name: "earlier"}, release{name: "current"}

func TestMain(m *testing.M) {
	flag.Parse()
	if err := buildAndRun(m); err != nil {
		log.Fatal(err)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "mixed")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	tree := filepath.Join(dir, "tree")
	if err := run(root, "scripts/extract-commit.sh", *base, tree); err != nil {
		return err
	}
	// The earlier tree gets today's driver, in place of any that it has.
	if err := os.RemoveAll(filepath.Join(tree, driverDir)); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(tree, driverDir), os.DirFS("driver")); err != nil {
		return err
	}
	earlier.program, current.program = filepath.Join(dir, "earlier"), filepath.Join(dir, "current")
	if err := errors.Join(buildDriver(tree, earlier.program), buildDriver(root, current.program)); err != nil {
		return err
	}
	m.Run()
	return nil
}

func buildDriver(tree, program string) error {
	return run(tree, "go", "build", "-buildvcs=false", "-o", program, "./"+driverDir)
}

func run(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, out)
	}
	return nil
}
