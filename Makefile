GO ?= go
SUDO := $(shell [ "$$(id -u)" = 0 ] || echo sudo)

PROGRAM := $(CURDIR)/bin/holdfast
LINT_VERSION := v2.12.2
LINT := $(CURDIR)/bin/lint-$(LINT_VERSION)/golangci-lint

# The real clients and tools that the scenarios run.
PACKAGES := iproute2 nftables bind9-dnsutils udhcpc isc-dhcp-client iputils-ping util-linux bsdutils mount dnsmasq-base tcpdump openvswitch-switch ethtool
PACKAGES += containernetworking-plugins podman crun
# What makes and runs the guest of the VM tests.
PACKAGES += qemu-system-x86 busybox-static kmod e2fsprogs cpio xz-utils

# These tests make namespaces of their own, and need root for that.
ROOT_TESTS := ./tests/e2e ./zedrouter/internal/nft
AS_ROOT := $(SUDO) env HOLDFAST_TEST_PROGRAM=$(PROGRAM) HOLDFAST_TEST_SEED=$(HOLDFAST_TEST_SEED)

# These run in QEMU, which needs no root but a machine that is not busy with other tests.
VM_TESTS := ./tests/vm

.PHONY: build test test-vm test-vm-all packages lint generate fuzz bench clean

build:
	CGO_ENABLED=0 $(GO) build -o $(PROGRAM) ./cmd/holdfast

test: packages build
	$(GO) build -o $(dir $(PROGRAM)) tool
	$(GO) test $(TESTFLAGS) $$($(GO) list ./... | grep -vxF "$$($(GO) list $(ROOT_TESTS) $(VM_TESTS))")
	$(GO) test $(TESTFLAGS) -count=1 -timeout 20m -parallel 4 -exec '$(AS_ROOT)' $(ROOT_TESTS)
	$(MAKE) test-vm

test-vm: packages
	$(GO) test $(TESTFLAGS) -count=1 -timeout 30m $(VM_TESTS)

test-vm-all: packages
	$(GO) test $(TESTFLAGS) -count=1 -timeout 90m $(VM_TESTS) -patience 20m -transitions 12 -e2e acl,reboot,ipv6,ovs-restart \
		-ovs $$(grep -l BACKEND tests/e2e/testdata/*.txtar tests/vm/testdata/kernel/*.txtar | xargs basename -s .txtar | paste -sd,)

packages:
	@for package in $(PACKAGES); do \
		dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || missing="$$missing $$package"; \
	done; \
	[ -z "$$missing" ] || { $(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $$missing; }

$(LINT):
	GOBIN=$(dir $(LINT)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

lint: $(LINT)
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	$(GO) build ./...
	$(GO) vet ./...
	$(LINT) run

generate:
	$(GO) generate ./...

FUZZTIME ?= 30s
fuzz:
	$(GO) test ./pkg/config -run '^$$' -fuzz FuzzRead -fuzztime $(FUZZTIME) -fuzzminimizetime 2s
	$(GO) test ./pubsub -run '^$$' -fuzz FuzzLogReader -fuzztime $(FUZZTIME) -fuzzminimizetime 2s
	$(GO) test ./zedagent/internal/controller -run '^$$' -fuzz FuzzEnvelope -fuzztime $(FUZZTIME) -fuzzminimizetime 2s
	$(GO) test ./zedagent/internal/controller -run '^$$' -fuzz FuzzPush -fuzztime $(FUZZTIME) -fuzzminimizetime 2s

SOAKTIME ?= 20m
soak: packages build
	$(GO) test -v -count=1 -timeout 0 -exec '$(AS_ROOT)' ./tests/e2e -run Soak -soak $(SOAKTIME)

bench: build
	$(GO) run -exec '$(AS_ROOT)' ./tests/bench -dir bin

clean:
	rm -rf bin
