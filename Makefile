GO ?= go
SUDO := $(shell [ "$$(id -u)" = 0 ] || echo sudo)

PROGRAM := $(CURDIR)/bin/holdfast
LINT_VERSION := v2.12.2
LINT := $(CURDIR)/bin/lint-$(LINT_VERSION)/golangci-lint

# The real clients and tools that the scenarios run.
PACKAGES := gcc libc6-dev iproute2 nftables bind9-dnsutils udhcpc isc-dhcp-client iputils-ping util-linux bsdutils mount dnsmasq-base tcpdump openvswitch-switch ethtool
PACKAGES += iptables containernetworking-plugins podman crun openssl isc-dhcp-server radvd strace systemd patch
PACKAGES += graphviz tmux
# These packages would start daemons, so they are only unpacked, in bin/_debian. lldpd needs the libraries.
UNPACKED := lldpd prometheus netplan.io
PACKAGES += libbsd0 libcap2 libevent-2.1-7 libreadline8 libsnmp40 libxml2
# What makes and runs the guest of the VM tests.
PACKAGES += qemu-system-x86 socat jq busybox-static kmod e2fsprogs cpio xz-utils

# These tests make namespaces of their own, and need root for that.
ROOT_TESTS := ./tests/e2e ./internal/sys/kernel ./internal/proto/reach ./internal/sys/nft
AS_ROOT := $(SUDO) env HOLDFAST_TEST_PROGRAM=$(PROGRAM) HOLDFAST_TEST_SEED=$(HOLDFAST_TEST_SEED)

# These run in QEMU, which needs no root but a machine that is not busy with other tests.
VM_TESTS := ./tests/vm

.PHONY: build released demo test test-vm test-vm-all test-boot-errors test-runtimes packages lint generate record fuzz soak limits bench clean

build:
	CGO_ENABLED=0 $(GO) build -o $(PROGRAM) ./cmd/holdfast

# The upgrade test begins with the program of the last release, and is skipped without it.
RELEASE := e8800f9
released:
	@if git cat-file -e '$(RELEASE)^{commit}' 2>/dev/null; then $(MAKE) bin/released/$(RELEASE)/holdfast; \
	else echo "git does not have commit $(RELEASE), so the upgrade test will be skipped"; fi

bin/released/%/holdfast:
	set -e; source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; \
	git archive $* | tar -x -C "$$source"; \
	CGO_ENABLED=0 $(GO) build -C "$$source" -buildvcs=false -o $(CURDIR)/$@ ./cmd/holdfast

# The demo needs root only where the system forbids user namespaces, or has yet to load br_netfilter.
demo: build
	$(shell unshare --user --map-root-user --net test -d /proc/sys/net/bridge 2>/dev/null || echo $(SUDO)) $(PROGRAM) demo

# RACE=-race puts the race detector in the tests, and in the program that the scenarios run.
test: packages released
	CGO_ENABLED=$(if $(RACE),1,0) $(GO) build $(RACE) -o $(PROGRAM) ./cmd/holdfast
	$(GO) build -o $(dir $(PROGRAM)) tool
	$(GO) test $(RACE) $(TESTFLAGS) $$($(GO) list ./... | grep -vxF "$$($(GO) list $(ROOT_TESTS) $(VM_TESTS))")
	$(GO) test $(RACE) $(TESTFLAGS) -count=1 -timeout 60m -parallel 4 -exec '$(AS_ROOT)' $(ROOT_TESTS)
	$(MAKE) test-vm

test-vm: packages
	$(GO) test $(TESTFLAGS) -count=1 -timeout 30m $(VM_TESTS)

test-vm-all: packages
	$(GO) test $(TESTFLAGS) -count=1 -timeout 90m $(VM_TESTS) -patience 20m -power '*' -kernel '*' -transitions 12 -flow-rounds 2 -e2e acl,reboot,ipv6,ovs-restart,ovs-flows \
		-ovs $$(grep -l BACKEND tests/e2e/testdata/*.txtar tests/vm/testdata/kernel/*.txtar | xargs basename -s .txtar | paste -sd,)

packages:
	@for package in $(PACKAGES); do \
		dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || missing="$$missing $$package"; \
	done; \
	[ -z "$$missing" ] || { $(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $$missing; }
	@tests/unpack-debian.sh bin/_debian $(UNPACKED)

$(LINT):
	GOBIN=$(dir $(LINT)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

lint: $(LINT)
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	$(GO) build ./...
	$(GO) vet ./...
	$(LINT) run

generate:
	$(GO) generate ./...

# Adds new names to the records of what is kept for good. It removes none.
record:
	$(GO) test -count=1 ./tests/compat ./cmd/holdfast ./internal/command/metrics -run Stay -record

FUZZTIME ?= 30s
FUZZERS := pkg/config:FuzzRead pubsub:FuzzLogReader zedagent/internal/controller:FuzzEnvelope zedagent/internal/controller:FuzzPush
FUZZERS += zedrouter/internal/dns:FuzzQuery zedrouter/internal/dns:FuzzReply internal/proto/dhcp:FuzzServer internal/proto/advertise:FuzzServer
FUZZERS += nim/internal/lease:FuzzClient4 nim/internal/lease:FuzzClient6 nim:FuzzAdvertisement internal/sys/openflow:FuzzReceive
FUZZERS += internal/command/importers/netplan:FuzzConvert
FUZZERS += internal/store/journal:FuzzDamage
FUZZERS += zedrouter/internal/firewall:FuzzFlowKey
FUZZERS += nim/internal/lldp:FuzzFrame internal/command/capture:FuzzFrame
FUZZERS += internal/store/logspool:FuzzParse
fuzz:
	set -e; for fuzzer in $(FUZZERS); do \
		$(GO) test ./$${fuzzer%:*} -run '^$$' -fuzz "^$${fuzzer#*:}\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s; \
	done

SOAKTIME ?= 20m
soak: packages build
	$(GO) test -v -count=1 -timeout 0 -exec '$(AS_ROOT)' ./tests/e2e -run Soak -soak $(SOAKTIME)

test-boot-errors: packages build
	$(GO) test -v -count=1 -timeout 1h -exec '$(AS_ROOT)' ./tests/e2e -run AnErrorInAnyCall -boot-errors 0

RUNTIMES ?= $(CURDIR)/bin/_runtimes
SCENARIO ?= .
test-runtimes: packages build
	tests/runtimes/install.sh $(RUNTIMES)
	$(GO) test $(TESTFLAGS) -count=1 -timeout 1h -parallel 1 -exec '$(AS_ROOT)' ./tests/e2e -run 'TestRuntimes/./$(SCENARIO)' -runtimes $(RUNTIMES)
	$(GO) test $(TESTFLAGS) -count=1 -timeout 30m $(VM_TESTS) -run 'TestPower/$(SCENARIO)' -power vfs

MEMORY_CAP ?= 1024
limits: packages build
	$(GO) test -v -count=1 -timeout 0 -exec '$(AS_ROOT)' ./tests/e2e -run EachLimit -limits $(MEMORY_CAP)

# The baseline for published ports is netavark, which runs iptables.
bench: build
	$(MAKE) packages PACKAGES='$(PACKAGES) netavark'
	$(GO) run -exec '$(AS_ROOT)' ./tests/bench -dir bin $(BENCHFLAGS)

# The last tag and the commits since, in a form that dpkg sorts.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*\)-g/+\1.g/; s/-/~/g' | grep . || \
	echo "0.0.0+$$(git rev-list --count HEAD 2>/dev/null || echo 0).g$$(git rev-parse --short HEAD 2>/dev/null)")
DIST ?= bin/dist
ARCHITECTURES ?= amd64 arm64

# Go's "..." skips a directory with such a name. What is in it is root's.
IMAGES := $(CURDIR)/bin/_image
IMAGE_ROOT = $(SUDO) env "PATH=$(PATH):/usr/sbin:/sbin" GOMODCACHE=$(shell $(GO) env GOMODCACHE) MIRROR=$(MIRROR)
PRIVATELY = $(IMAGE_ROOT) unshare --mount --pid --fork --kill-child --mount-proc
IMAGE_TEST = $(GO) test $(TESTFLAGS) -tags image -count=1 -timeout 30m -exec '$(IMAGE_ROOT)' ./tests/image -version '$(VERSION)' -run

.PHONY: dist test-image test-dist test-container test-boot image-trees clean-image

dist:
	mkdir -p $(DIST)
	rm -f $(DIST)/holdfast-linux-* $(DIST)/holdfast_*.deb
	set -e; for architecture in $(ARCHITECTURES); do \
		program=$(DIST)/holdfast-linux-$$architecture; \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$architecture $(GO) build -trimpath -ldflags '-s -X main.version=$(VERSION)' -o $$program ./cmd/holdfast; \
		deploy/debian/build.sh $$program $$architecture '$(VERSION)' $(DIST); \
	done
	cd $(DIST) && sha256sum holdfast-linux-* holdfast_*.deb >SHA256SUMS

test-image: test-dist test-container test-boot

image-trees:
	$(MAKE) packages PACKAGES='$(PACKAGES) debootstrap buildah qemu-user git ca-certificates'
	mkdir -p bin
	$(PRIVATELY) tests/image/debian.sh $(IMAGES)

test-dist: dist image-trees
	$(IMAGE_TEST) TestDist

test-container: image-trees
	$(GO) mod download
	$(PRIVATELY) tests/image/containers.sh $(IMAGES) '$(VERSION)'
	$(IMAGE_TEST) TestContainer

test-boot: dist image-trees
	@# That scenario fetches the kernel, and a QEMU with SR-IOV cards.
	[ -d bin/vm/kernel ] && { [ -d bin/vm/qemu ] || qemu-system-x86_64 -device help | grep -q '"igb"'; } || \
		$(GO) test -count=1 -timeout 30m $(VM_TESTS) -run 'TestPower/^devices$$'
	$(MAKE) dist DIST=bin/upgrade ARCHITECTURES=amd64 VERSION='$(VERSION)+next'
	$(IMAGE_TEST) TestBoot

clean: clean-image
clean-image:
	[ ! -d $(IMAGES) ] || $(SUDO) rm -rf --one-file-system $(IMAGES)

clean:
	rm -rf bin
