package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
)

// loadPublicPackages returns the path of the module in tree, and the packages that its users can import.
func loadPublicPackages(tree string) (module string, packages []*types.Package, err error) {
	module, err = goList(tree, "-m")
	if err != nil {
		return "", nil, err
	}
	paths, err := goList(tree, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	if err != nil {
		return "", nil, err
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := goList(tree, "-export", "-f", "{{.Export}}", path)
		if err != nil {
			return nil, err
		}
		return os.Open(file)
	})
	for path := range strings.FieldsSeq(paths) {
		if isInternal(path) || strings.HasPrefix(path, module+"/examples/") {
			continue
		}
		pkg, err := compiled.Import(path)
		if err != nil {
			return "", nil, err
		}
		packages = append(packages, pkg)
	}
	return module, packages, nil
}

func goList(tree string, args ...string) (string, error) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = tree, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }
