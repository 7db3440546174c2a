SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:

CHAOS ?= 5m
READS ?= 350000
SOAK ?= 20m
FUZZTIME ?= 10s
PKGS ?= ./...
# The release that apicheck and test-mixed compare with.
BASE := 72e742b

# These use databases. Without the build tag, they use only SQLite.
DATABASE_PKGS := ./internal/testing/suites/outbox ./internal/testing/suites/table ./cmd/...
# make test leaves these to make test-slow and make test-databases, unless PKGS names them.
SLOW_PKGS := ./internal/testing/suites/... $(DATABASE_PKGS)
# The other suites have only benchmarks, or a target of their own.
SUITES := $(addprefix ./internal/testing/suites/,fleet history servers soak)
ifeq ($(PKGS),./...)
FAST_PKGS = $(filter-out $(shell go list $(SLOW_PKGS)),$(shell go list ./...))
else
FAST_PKGS = $(PKGS)
endif

LINT_VERSION := v2.15.0
LINT := .tools/golangci-lint-$(LINT_VERSION)/golangci-lint
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
APIDIFF := .tools/apidiff-$(APIDIFF_VERSION)/apidiff
REDIS8 := .tools/redis-8/bin/redis-server
VALKEY9 := .tools/valkey-9/bin/valkey-server
MYSQL8 := .tools/mysql-8.4/bin/mysqld
POSTGRES18 := .tools/postgresql-18/bin/postgres

# Keep in step with run.build-tags in .golangci.yml.
TAGS := topology,monitoring,databases,release
NESTED_MODULES = $(patsubst %/go.mod,%,$(shell find . -name '.?*' -prune -o -name go.mod ! -path ./go.mod -print))

# These long tests vary the client's side, so test-servers does not repeat them.
SAME_ON_ANY_SERVER := TestRandomHistoryOnOtherServers|TestRandomHistoryOn.*/derived|TestP11CeilingHoldsOn

# Go's test cache cannot see that a server was replaced, hence -count=1.
TEST := go test -race -count=1
WITH_REDIS := scripts/with-redis.sh

.PHONY: help build test test-slow test-norace test-topology test-servers test-monitoring test-databases test-modules
.PHONY: test-outside test-mixed apicheck vet lint fmt cover bench fuzz chaos chaos-derived soak demo clean ci ci-overlapped

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' Makefile

build: ## Compile every package, and the commands and the shop into bin/
	go build ./...
	go -C examples/shop build -o ../../bin/ .
	go build -o bin/ ./cmd/...

test: ## Run all but the slow tests under the race detector, on a real Redis
	$(WITH_REDIS) $(TEST) $(FAST_PKGS)

# These bound real waits, so they run one package at a time.
test-slow: ## Run the suites that make test leaves out
	$(WITH_REDIS) $(TEST) -p 1 $(SUITES)

test-norace: ## Run the tests that the race detector would distort or slow down
	go test -count=1 ./bloom ./l1 ./limiter ./internal/limit/budget

test-topology: ## Test on Sentinel and Cluster
	$(WITH_REDIS) $(TEST) -timeout 15m -tags topology ./internal/testing/suites/topology ./internal/testing/redistest ./cmd/internal/redisclient
	$(WITH_REDIS) $(TEST) -tags topology -run TestTopology ./cmd/tiercache
	$(WITH_REDIS) $(TEST) -timeout 15m -tags topology -p 1 -run 'TestRandomHistoryOn|TestP11CeilingHoldsOn' ./internal/testing/suites/history ./internal/testing/suites/fleet

test-servers: $(REDIS8) $(VALKEY9) ## Test on Redis 8 and Valkey 9 (needs micromamba)
	for server in $^; do \
		$$server --version; \
		TIERCACHE_REDIS_SERVER="$$PWD/$$server" $(TEST) -timeout 15m -tags topology -skip '$(SAME_ON_ANY_SERVER)' \
			. $(SUITES) ./internal/testing/suites/topology ./l2 ./tiered; \
	done

test-monitoring: ## Test the alerts, the status page and the drill report (needs prometheus and chromium)
	$(WITH_REDIS) $(TEST) -tags monitoring ./metrics/... ./cmd/demo/internal/report

test-databases: $(MYSQL8) $(POSTGRES18) ## Test the outbox, tables, replicas, the commands and the examples (needs postgresql, pgbouncer, mariadb-server and micromamba)
	$(WITH_REDIS) $(TEST) -timeout 30m -tags databases $(DATABASE_PKGS) ./internal/testing/suites/commits ./internal/testing/suites/replica
	$(WITH_REDIS) go -C examples/shop test -race -count=1 -tags databases ./...
	go -C examples/guide test -race -count=1 -tags databases ./...
	go -C examples/blog test -race -count=1 -tags databases -run PostgreSQL ./...
	go -C internal/testing/suites/table/gorm test -race -count=1 -tags databases ./...

test-modules: ## Test the modules below the root
	for module in $(NESTED_MODULES); do $(WITH_REDIS) go -C $$module test -race -count=1 ./...; done

test-outside: ## Use the library from a new module, and build it for other systems
	$(WITH_REDIS) go test -count=1 -timeout 40m -tags release ./internal/testing/release

test-mixed: ## Share one Redis with a process built from BASE (the last release)
	$(WITH_REDIS) go test -count=1 -tags release ./internal/testing/suites/mixed -base=$(BASE)

apicheck: $(APIDIFF) ## Fail if the documented API of BASE breaks, and the changelog does not say so
	@scripts/apicheck.sh "$(CURDIR)/$(APIDIFF)" "$(BASE)"

vet: ## Run go vet on every module
	for module in . $(NESTED_MODULES); do go -C $$module vet -tags $(TAGS) ./...; done
	for os in darwin windows; do GOOS=$$os go vet -tags $(TAGS) ./internal/testing/redistest; done

lint: $(LINT) ## Run golangci-lint on every module, or on PKGS
	$(LINT) run $(PKGS)
ifeq ($(PKGS),./...)
	for module in $(NESTED_MODULES); do (cd $$module; "$(CURDIR)/$(LINT)" run ./...); done
endif

fmt: $(LINT) ## Format the Go source
	$(LINT) fmt $(PKGS)

cover: ## Write cover.out and print the total
	$(WITH_REDIS) $(TEST) -coverpkg=./... -coverprofile=cover.out $(PKGS)
	go tool cover -func=cover.out | tail -n 1

bench: ## Compare with other caches
	cd bench && ../$(WITH_REDIS) go run .

fuzz: ## Run each fuzz test for FUZZTIME (10s)
	$(WITH_REDIS) scripts/fuzz.sh $(FUZZTIME) $(PKGS)

chaos: ## Check three sets of random histories under faults, each for CHAOS (5m), and run chaos-derived and the blog's
	$(WITH_REDIS) go test -race -timeout 0 -run TestRandomHistory ./internal/testing/suites/history -chaos=$(CHAOS)
	$(MAKE) chaos-derived
	$(WITH_REDIS) go test -v -timeout 0 -tags databases ./internal/testing/suites/commits -chaos=$(CHAOS) -seed=$$RANDOM -slack=0
	go -C examples/blog test -v -timeout 0 -tags databases -run TestRandomHistory . -reads=500000 -seed=$$RANDOM

# Without the race detector, the same cores make many more reads.
chaos-derived: ## Check READS (350000) reads of derived values on each of one server, Sentinel and Cluster
	$(WITH_REDIS) go test -v -timeout 0 -tags topology -run '^TestRandomHistory(OnSentinel|OnCluster)?$$/derived' \
		./internal/testing/suites/history -chaos=50s -extra=20 -reads=$(READS)

soak: ## Look for leaks under faults for SOAK (20m)
	$(WITH_REDIS) go test -v -timeout 0 -run TestSoak ./internal/testing/suites/soak -soak=$(SOAK)

demo: ## Watch an order service lose Redis and get it back
	go run ./cmd/demo

clean: ## Remove what was built or downloaded
	rm -rf bin cover.out .tools

ci: vet lint apicheck test test-slow test-mixed test-norace test-modules test-topology test-monitoring test-databases ci-overlapped ## Run what CI runs

# test-servers mostly waits, and test-outside mostly compiles, at a low priority.
ci-overlapped:
	$(MAKE) test-outside & status=0; \
	$(MAKE) test-servers || status=$$?; \
	wait $$! && exit $$status

$(LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(APIDIFF):
	GOBIN="$(CURDIR)/$(@D)" go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

$(REDIS8):
	scripts/conda-install.sh .tools/redis-8 'redis-server=8'

$(VALKEY9):
	scripts/conda-install.sh .tools/valkey-9 'valkey-server=9'

$(MYSQL8):
	scripts/conda-install.sh .tools/mysql-8.4 'mysql-server=8.4'

$(POSTGRES18):
	scripts/conda-install.sh .tools/postgresql-18 'postgresql=18'
