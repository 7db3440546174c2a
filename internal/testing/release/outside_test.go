//go:build release

package release_test

import (
	"bytes"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

const (
	module  = "github.com/tiercache/tiercache"
	version = "v1.0.0"

	// withoutDriver has the compiler make the library's generic code.
	withoutDriver = `package main
import "` + module + `/table"
func main() { table.Row[int64, struct{ Status string }](nil, table.Query{}).Get(nil, 42) }`
)

var (
	firstExample = regexp.MustCompile("(?s)```go\n(.*?)```")
	unwanted     = regexp.MustCompile(`prometheus|opentelemetry|miniredis|sqlite|pgx|mysql|protobuf|cbor|klauspost|kong`)
	driver       = regexp.MustCompile(`sqlite|jackc|mysql|lib/pq|gorm`)
)

// shell runs commands in a directory, with additions to the environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	if name == "go" { // Minutes of compiling must not starve the tests that run meanwhile.
		name, args = "nice", slices.Concat([]string{"-n", "19", name}, args)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	cmd.Env = append(cmd.Environ(), s.env...)
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%v: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileURL(dir string) string { return (&url.URL{Scheme: "file", Path: dir}).String() }

// Nothing here asks a server about this module: git may use only files, and
// the dependencies come from those that the checkout has downloaded.
func TestUseFromOutside(t *testing.T) {
	root, err := filepath.Abs("../../..")
	must(t, err)
	checkout := shell{t: t, dir: root}
	checkout.run("go", "mod", "download")
	dependencies := fileURL(filepath.Join(checkout.run("go", "env", "GOMODCACHE"), "cache", "download"))

	repository, cache, proxy := t.TempDir(), t.TempDir(), t.TempDir()
	git := checkout.with("GIT_DIR="+repository, "GIT_CONFIG_GLOBAL="+os.DevNull)
	git.run("git", "init", "--bare")
	git.run("git", "--work-tree=.", "add", "--all")
	git.run("git", "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", version)
	git.run("git", "tag", version)

	env := []string{"GOMODCACHE=" + cache, "GOFLAGS=-modcacherw -trimpath", "GOSUMDB=off", "GOWORK=off", "CGO_ENABLED=0", "GIT_ALLOW_PROTOCOL=file"}
	t.Run("git URL", func(t *testing.T) {
		useAsNewcomer(t, root, shell{t, t.TempDir(), env}.with(
			"GOPROXY="+dependencies, "GONOPROXY="+path.Dir(module),
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+fileURL(repository)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module))
	})

	// The go command has packed the module by the rules of a proxy. Only that zip is kept.
	must(t, os.MkdirAll(filepath.Join(proxy, path.Dir(module)), 0o755))
	must(t, os.Rename(filepath.Join(cache, "cache", "download", module), filepath.Join(proxy, module)))
	must(t, os.RemoveAll(filepath.Join(cache, module+"@"+version)))
	t.Run("module zip", func(t *testing.T) {
		user := shell{t, t.TempDir(), env}.with("GOPROXY="+fileURL(proxy)+","+dependencies, "GONOPROXY=none")
		useAsNewcomer(t, root, user)

		// The example's SQLite would take minutes to compile for each system.
		must(t, os.WriteFile(filepath.Join(user.dir, "main.go"), []byte(withoutDriver), 0o644))
		user.run("go", "get", module+"/metrics@"+version)
		for _, target := range []string{"darwin/arm64", "windows/amd64", "linux/386"} {
			goos, goarch, _ := strings.Cut(target, "/")
			user.with("GOOS="+goos, "GOARCH="+goarch).run("go", "build", ".", module+"/metrics", module+"/cachetest")
		}
	})
}

// go mod tidy also records what the tests of each imported package need, whatever their build tags.
func TestUserOfTheOutboxGetsNoDatabaseDriver(t *testing.T) {
	wantNoSum(t, driver, "tiered", "l2", "outbox", "table", "replica", "fresh", "metrics", "tracing", "cachetest")
}

func TestUserOfTheDefaultCodecGetsNoOther(t *testing.T) {
	wantNoSum(t, regexp.MustCompile(`cbor|klauspost/compress|protobuf|goccy`), "tiered", "l2", "outbox", "codec/json", "cachetest")
}

// wantNoSum checks the go.sum of a program that imports these packages.
func wantNoSum(t *testing.T, modules *regexp.Regexp, packages ...string) {
	t.Helper()
	root, err := filepath.Abs("../../..")
	must(t, err)
	user := shell{t, t.TempDir(), []string{"GOWORK=off"}}
	program := "package main\n"
	for _, pkg := range packages {
		program += "import _ \"" + module + "/" + pkg + "\"\n"
	}
	must(t, os.WriteFile(filepath.Join(user.dir, "main.go"), []byte(program+"func main() {}\n"), 0o644))
	user.run("go", "mod", "init", "example.com/shop")
	user.run("go", "mod", "edit", "-require="+module+"@"+version, "-replace="+module+"="+root)
	user.run("go", "mod", "tidy")

	sums, err := os.ReadFile(filepath.Join(user.dir, "go.sum"))
	must(t, err)
	if !bytes.Contains(sums, []byte("go-redis")) {
		t.Fatalf("go.sum lacks even go-redis:\n%s", sums)
	}
	for line := range strings.Lines(string(sums)) {
		if fields := strings.Fields(line); modules.MatchString(fields[0]) {
			t.Errorf("go.sum has %s:\n%s", fields[0], user.run("go", "mod", "why", "-m", fields[0]))
		}
	}
}

// useAsNewcomer follows the README in an empty directory.
func useAsNewcomer(t *testing.T, root string, user shell) {
	t.Helper()
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	must(t, err)
	example := firstExample.FindSubmatch(readme)
	if example == nil {
		t.Fatal("the README has no Go example")
	}
	must(t, os.WriteFile(filepath.Join(user.dir, "main.go"), example[1], 0o644))
	user.run("go", "mod", "init", "example.com/shop")
	user.run("go", "get", module+"/table@"+version)
	user.run("go", "get", ".")
	user.run("go", "build", "-o", "shop")

	runExample := func(redis string) {
		if got, want := user.with("REDIS_ADDR="+redis).run("./shop"), "{paid} <nil>\n{shipped} <nil>"; got != want {
			t.Fatalf("the example printed %q, want %q", got, want)
		}
	}
	runExample(filepath.Join(user.dir, "absent.sock"))
	// On a busy machine it may rightly do without Redis.
	server := redistest.Start(t)
	redistest.Eventually(t, "the example to store an entry", func() bool {
		runExample(server.Addr())
		entries, _ := server.Do("KEYS", "tc:db.orders.*:42").([]any)
		return len(entries) == 1
	})

	linked := user.run("go", "list", "-deps", module+"/table", module+"/tiered", module+"/l2", module+"/limiter")
	for pkg := range strings.FieldsSeq(linked) {
		if unwanted.MatchString(pkg) {
			t.Errorf("importing table, tiered, l2 and limiter links %s", pkg)
		}
	}

	user.with("GOBIN="+user.dir).run("go", "install", module+"/cmd/demo@"+version)
	if help := user.run("./demo", "-h"); !strings.Contains(help, "demo serve") {
		t.Errorf("the demo's help is %q", help)
	}
}
