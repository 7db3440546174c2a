// Demo is an order service behind tiercache, with drills that show each defence.
//
//	demo [-redis ADDR]    watch a cache lose Redis and get it back
//	demo serve            serve orders over HTTP
//	demo drill [name]     compare tiercache with plain cache-aside
//
// The code to copy is internal/orders/store.go. The manual is docs/internals/demo.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/cmd/demo/internal/fleet"
	"github.com/tiercache/tiercache/cmd/demo/internal/outboxdrill"
	"github.com/tiercache/tiercache/cmd/demo/internal/tour"
	"github.com/tiercache/tiercache/cmd/internal/address"
)

const usage = `Usage:
  demo [-redis ADDR]          watch a cache lose Redis and get it back (15 s)
  demo serve [flags]          serve orders over HTTP
  demo drill [name] [flags]   compare tiercache with plain cache-aside

"demo serve -h" and "demo drill -h" list their flags.
`

func main() {
	// go-redis would log every failed dial. The cache logs the outage once.
	logging.Disable()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	err := dispatch(ctx, args, stdout, stderr)
	switch {
	case err == nil || errors.Is(err, flag.ErrHelp):
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "demo: interrupted")
		return 130
	}
	// Drivers and errors.Join write several lines.
	fmt.Fprintln(stderr, "demo:", address.Redact(strings.Join(strings.Fields(err.Error()), " ")))
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}

func dispatch(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return runTour(ctx, args, stdout)
	}
	switch command, rest := args[0], args[1:]; command {
	case "serve":
		return runServe(ctx, rest, stdout, stderr)
	case "drill":
		return runDrill(ctx, rest, stdout, stderr)
	case fleet.MemberCommand:
		return fleet.Member(ctx, rest, os.Stdin)
	case outboxdrill.WriterCommand:
		return outboxdrill.Writer(ctx, rest, os.Stdin, stdout)
	case "help":
		return dispatch(ctx, append(rest, "-h"), stdout, stderr)
	default:
		return usagef("unknown command %q: want serve, drill, or none for the tour", command)
	}
}

func runTour(ctx context.Context, args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("demo", flag.ContinueOnError)
	redis := flags.String("redis", "", redisHelp)
	if err := parseOnlyFlags(flags, args, usage, stdout); err != nil {
		return err
	}
	return tour.Run(ctx, stdout, *redis, tour.Standard)
}
