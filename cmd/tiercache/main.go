// Tiercache looks at and changes the caches that a fleet keeps in Redis.
//
//	tiercache doctor                  check a Redis
//	tiercache inspect orders 42       show one entry
//	tiercache invalidate orders 42    remove it from Redis and from every process
//
// "tiercache --help" lists the other commands. The manual is docs/cli.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/term"
)

// The exit statuses, beside 0.
const (
	statusFailed      = 1
	statusUsage       = 2
	statusInterrupted = 130
)

// commandLine is the grammar. Each command has a Run method.
type commandLine struct {
	Target  target           `embed:""`
	JSON    bool             `help:"Print JSON in place of text."`
	Version kong.VersionFlag `help:"Print the version."`

	Doctor         doctorCmd         `cmd:"" help:"Check that a Redis has all that the store needs, and say what to change."`
	Caches         cachesCmd         `cmd:"" help:"List the caches."`
	Inspect        inspectCmd        `cmd:"" help:"Show what Redis holds for a key."`
	Invalidate     invalidateCmd     `cmd:"" help:"Remove keys from Redis and from every process."`
	InvalidateTags invalidateTagsCmd `cmd:"" help:"Invalidate every value that has one of the tags."`
	Clear          clearCmd          `cmd:"" help:"Invalidate a whole cache."`
	Watch          watchCmd          `cmd:"" help:"Print invalidations as they happen."`
	Budget         budgetCmd         `cmd:"" help:"Show or override a fleet's ceiling on loads."`
	Outbox         outboxCmd         `cmd:"" help:"Print an outbox's SQL, show its backlog, or run a relay."`
}

func main() {
	logging.Disable() // go-redis would log each failed dial, beside the error that is printed.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A later signal ends the process at once. Some programs, such as timeout, send the first one twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	os.Exit(run(ctx, os.Args[1:], &console{
		in: os.Stdin, out: os.Stdout, errOut: os.Stderr, interactive: term.IsTerminal(int(os.Stdin.Fd())),
	}))
}

// run returns the exit status.
func run(ctx context.Context, args []string, con *console) int {
	err := dispatch(ctx, args, con)
	if err == nil {
		return 0
	}
	status := statusFailed
	switch {
	case ctx.Err() != nil:
		status, err = statusInterrupted, fmt.Errorf("interrupted: %w", err)
	case errors.As(err, new(usageError)):
		status = statusUsage
	}
	con.printError(err)
	return status
}

// unlessInterrupted is for a command that is meant to end by a signal, even while it is starting.
func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func dispatch(ctx context.Context, args []string, con *console) error {
	if len(args) == 0 || args[0] == "help" {
		args = slices.Concat(args[min(1, len(args)):], []string{"--help"})
	}
	var line commandLine
	var printedHelp bool
	parsed, err := kong.Must(&line,
		kong.Name("tiercache"),
		kong.Description("Look at and change the caches that a fleet keeps in Redis."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Writers(con.out, io.Discard),
		kong.Exit(func(int) { printedHelp = true }),
		kong.KindMapper(reflect.String, kong.MapperFunc(exactString)),
		kong.BindFor(ctx),
		kong.Vars{"version": "tiercache " + version()},
	).Parse(args)
	switch {
	case printedHelp:
		return nil
	case err != nil:
		return usageError{withAdvice(withoutStrayWords(err, args), usageAdvice(err))}
	}
	if timeout := line.Target.Timeout; timeout <= 0 || timeout > time.Hour {
		return usagef("--timeout is %v, want more than 0 and at most 1h", timeout)
	}
	con.json = line.JSON
	return parsed.Run(&line.Target, con)
}

// withoutStrayWords keeps kong from quoting an argument that it cannot place, if that may be
// a URL with a space in its password, or a piece of one. No pattern tells such a piece from a word.
func withoutStrayWords(err error, args []string) error {
	hasScheme := func(text string) bool { return strings.Contains(text, "://") }
	endsSpacedPassword := func(arg string) bool {
		beforeAt, _, hasAt := strings.Cut(arg, "@")
		return hasAt && (strings.Contains(beforeAt, " ") || !hasScheme(beforeAt))
	}
	if !slices.ContainsFunc(args, hasScheme) || !slices.ContainsFunc(args, endsSpacedPassword) {
		return err
	}
	for _, complaint := range []string{"unexpected argument", "unknown flag"} {
		if strings.HasPrefix(err.Error(), complaint) {
			return fmt.Errorf("%s, which is not shown because it may be part of a password; put a URL in quotes", complaint)
		}
	}
	return err
}

func usageAdvice(err error) string {
	command := "tiercache"
	if parseErr, ok := errors.AsType[*kong.ParseError](err); ok && parseErr.Context.Selected() != nil {
		command = parseErr.Context.Selected().FullPath()
	}
	advice := fmt.Sprintf(`See "%s --help".`, command)
	takesKeys := strings.Contains(command, "inspect") || strings.Contains(command, "invalidate")
	if takesKeys && strings.HasPrefix(err.Error(), "unknown flag") {
		advice += " Put -- before a key or a tag that starts with a hyphen."
	}
	return advice
}

// version returns the module's version, as the go command recorded it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}

// exactString replaces kong's own mapper, which changes bytes that are not UTF-8. That
// would turn a key into another.
func exactString(ctx *kong.DecodeContext, field reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		field.SetString(token.String())
	}
	return err
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

var flagNames = strings.NewReplacer(
	"l2: Config.Prefix", "--prefix", "l2: Config.Timeout", "--timeout", "l2: Config.MaxTags", "--max-tags",
	"outbox: Config.Table", "--outbox-table",
)

// inFlagsTerms turns the library's complaint about a Config into one about the flags behind it.
func inFlagsTerms(err error) error { return usagef("%s", flagNames.Replace(err.Error())) }

// withAdvice adds a line that says what to do, unless advice is empty.
func withAdvice(err error, advice string) error {
	if advice == "" {
		return err
	}
	return fmt.Errorf("%w\n%s", err, advice)
}
