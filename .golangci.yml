version: "2"

run:
  build-tags: [topology, monitoring, databases, release]
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - sqlclosecheck
    - testableexamples
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    # Imports point one way: tiered, then the engine, then load and local, then l2, then journal and
    # transport. A lower unit reports upward through a callback or an interface.
    depguard:
      rules:
        # The cache reaches Redis only through l2.
        tiered:
          files:
            - "${base-path}/tiered/**"
            - "${base-path}/internal/engine/*.go"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/internal/redis/transport
            - pkg: github.com/tiercache/tiercache/internal/redis/journal
            - pkg: github.com/redis/go-redis
        # A load knows neither the cache that started it nor how leases are kept.
        load:
          files:
            - "${base-path}/internal/engine/load/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/l2
            - pkg: github.com/tiercache/tiercache/internal/redis/transport
            - pkg: github.com/tiercache/tiercache/internal/redis/journal
            - pkg: github.com/redis/go-redis
        # The in-process state and its entries start no load and do not reach Redis.
        local:
          files:
            - "${base-path}/internal/engine/entries/**"
            - "${base-path}/internal/engine/local/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/internal/engine/load
            - pkg: github.com/tiercache/tiercache/limiter
            - pkg: github.com/tiercache/tiercache/l2
            - pkg: github.com/tiercache/tiercache/internal/redis/transport
            - pkg: github.com/tiercache/tiercache/internal/redis/journal
            - pkg: github.com/redis/go-redis
        # The store reports to a cache through internal/base/seam.
        l2:
          files:
            - "${base-path}/l2/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/internal/engine/local
            - pkg: github.com/tiercache/tiercache/internal/engine/load
        # The journal keeps writes, and leaves the sending to l2.
        journal:
          files:
            - "${base-path}/internal/redis/journal/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/internal/engine/local
            - pkg: github.com/tiercache/tiercache/internal/engine/load
            - pkg: github.com/tiercache/tiercache/l2
            - pkg: github.com/tiercache/tiercache/internal/redis/transport
            - pkg: github.com/redis/go-redis
        # The transport sends commands, and does not know what they are for.
        transport:
          files:
            - "${base-path}/internal/redis/transport/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/internal/engine/local
            - pkg: github.com/tiercache/tiercache/internal/engine/load
            - pkg: github.com/tiercache/tiercache/l2
            - pkg: github.com/tiercache/tiercache/internal/redis/journal
        # The remaining mechanisms and helpers import none of the units above.
        mechanisms:
          files:
            - "${base-path}/bloom/**"
            - "${base-path}/breaker/**"
            - "${base-path}/fallback/**"
            - "${base-path}/l1/**"
            - "${base-path}/limiter/**"
            - "${base-path}/internal/**"
            - "!${base-path}/internal/engine/*.go"
            - "!${base-path}/internal/engine/entries/**"
            - "!${base-path}/internal/engine/load/**"
            - "!${base-path}/internal/engine/local/**"
            - "!${base-path}/internal/redis/journal/**"
            - "!${base-path}/internal/redis/transport/**"
            - "!${base-path}/internal/testing/harness/**"
            - "!${base-path}/internal/testing/metricstest/**"
            - "!${base-path}/internal/testing/redistest/**"
            - "!${base-path}/internal/testing/suites/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/internal/engine/local
            - pkg: github.com/tiercache/tiercache/internal/engine/load
            - pkg: github.com/tiercache/tiercache/l2
            - pkg: github.com/tiercache/tiercache/internal/redis/transport
            - pkg: github.com/tiercache/tiercache/internal/redis/journal
            - pkg: github.com/redis/go-redis
        # These only make decisions for their owners, and know no tier and no limiter.
        decisions:
          files:
            - "${base-path}/internal/limit/adaptive/**"
            - "${base-path}/internal/engine/audit/**"
            - "${base-path}/internal/limit/budget/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/bloom
            - pkg: github.com/tiercache/tiercache/l1
            - pkg: github.com/tiercache/tiercache/limiter
        # The outbox reaches the caches through the store, and the database through database/sql.
        outbox:
          files:
            - "${base-path}/outbox/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/tiered
            - pkg: github.com/tiercache/tiercache/internal/engine/local
            - pkg: github.com/tiercache/tiercache/internal/engine/load
            - pkg: github.com/tiercache/tiercache/internal/redis/transport
            - pkg: github.com/tiercache/tiercache/internal/redis/journal
            - pkg: github.com/redis/go-redis
            - pkg: github.com/go-sql-driver/
            - pkg: github.com/jackc/
            - pkg: modernc.org/
        # The fence knows the cache only by its errors, and the database through database/sql.
        replica:
          list-mode: strict
          files: ["${base-path}/replica/**", "!$test"]
          allow:
            - $gostd
            - github.com/tiercache/tiercache/internal/base/
            - github.com/tiercache/tiercache/tiered
            - golang.org/x/time/rate
        # Declared tables use the library's public packages, and no driver.
        table:
          list-mode: strict
          files: ["${base-path}/table/**", "!$test"]
          allow:
            - $gostd
            - github.com/tiercache/tiercache/bloom
            - github.com/tiercache/tiercache/l1
            - github.com/tiercache/tiercache/l2
            - github.com/tiercache/tiercache/limiter
            - github.com/tiercache/tiercache/outbox
            - github.com/tiercache/tiercache/replica
            - github.com/tiercache/tiercache/tiered
            - golang.org/x/
        # A codec or a tracer implements an interface, and reaches nothing else inside a cache.
        plug-ins:
          list-mode: lax
          files:
            - "${base-path}/codec/**"
            - "${base-path}/tracing/**"
            - "!$test"
          allow:
            - github.com/tiercache/tiercache/internal/base/check
            - github.com/tiercache/tiercache/internal/value/codecs
            - github.com/tiercache/tiercache/internal/base/seam
            - github.com/tiercache/tiercache/internal/base/spans
          deny:
            - pkg: github.com/tiercache/tiercache/internal/
            - pkg: github.com/tiercache/tiercache/l1
            - pkg: github.com/tiercache/tiercache/l2
        # A program that imports only the cache must link neither the outbox nor a codec's library.
        optional:
          files:
            - "${base-path}/tiered/**"
            - "${base-path}/l1/**"
            - "${base-path}/l2/**"
            - "${base-path}/bloom/**"
            - "${base-path}/breaker/**"
            - "${base-path}/fallback/**"
            - "${base-path}/limiter/**"
            - "${base-path}/internal/**"
            - "!${base-path}/internal/testing/harness/**"
            - "!${base-path}/internal/testing/suites/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/outbox
            - pkg: github.com/tiercache/tiercache/replica
            - pkg: github.com/tiercache/tiercache/fresh
            - pkg: github.com/tiercache/tiercache/table
            - pkg: github.com/tiercache/tiercache/codec/
            - pkg: github.com/fxamacker/
            - pkg: github.com/klauspost/
            - pkg: google.golang.org/protobuf
        # Everything outside the core uses the library as any other program would.
        public-api-only:
          files:
            - "$all"
            - "!${base-path}/tiered/**"
            - "!${base-path}/l2/**"
            - "!${base-path}/l1/**"
            - "!${base-path}/bloom/**"
            - "!${base-path}/breaker/**"
            - "!${base-path}/fallback/**"
            - "!${base-path}/limiter/**"
            - "!${base-path}/outbox/**"
            - "!${base-path}/replica/**"
            - "!${base-path}/internal/**"
            - "!${base-path}/bench/**"
            - "!${base-path}/codec/**"
            - "!${base-path}/tracing/**" # It implements the interface in internal/base/spans.
            - "!${base-path}/cachetest/**" # It looks inside a process through internal/base/seam.
            - "!${base-path}/cmd/tiercache/**"
            - "!$test"
          deny:
            - pkg: github.com/tiercache/tiercache/internal/
        # The command line shows what is stored in Redis, so it may also read the format.
        command-line:
          list-mode: lax
          files: ["${base-path}/cmd/tiercache/**", "!$test"]
          allow:
            - github.com/tiercache/tiercache/internal/redis/format
          deny:
            - pkg: github.com/tiercache/tiercache/internal/
        # A program that does not import metrics must not link Prometheus.
        prometheus:
          files:
            - "$all"
            - "!${base-path}/metrics/**"
            - "!${base-path}/internal/testing/metricstest/**"
            - "!${base-path}/cmd/**"
            - "!${base-path}/examples/guide/**"
            - "!$test"
          deny:
            - pkg: github.com/prometheus/
            - pkg: github.com/tiercache/tiercache/metrics
        # A program that does not import tracing must not link OpenTelemetry.
        opentelemetry:
          files:
            - "$all"
            - "!${base-path}/tracing/**"
            - "!${base-path}/examples/**"
            - "!$test"
          deny:
            - pkg: go.opentelemetry.io/
            - pkg: github.com/tiercache/tiercache/tracing
    exhaustive:
      default-signifies-exhaustive: true
    govet:
      enable: [nilness, sortslice, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      # A function given to synctest.Test or kept in a table is a test, not a helper.
      test: { begin: false }
      benchmark: { begin: false }
      tb: { begin: false }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tiercache/tiercache]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
