# Each target does its own set-up. A machine needs Debian 12 or later, rustup and Python 3.11.

PYTHON ?= python3
BIN := .venv/bin
OUT := build/firmware
DIST ?= dist
WALLET_TARGET ?= target
RELEASE := --release --target-dir $(WALLET_TARGET)
# The flags that make the firmware reproducible are in .cargo/, and these would override them.
unexport RUSTFLAGS CARGO_ENCODED_RUSTFLAGS RUSTC_WRAPPER CARGO_TARGET_DIR

# PACKAGE:FILE, where the file shows that the package is installed.
SYSTEM := binutils:/usr/bin/addr2line ca-certificates:/etc/ssl/certs/ca-certificates.crt \
	debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg \
	bubblewrap:/usr/bin/bwrap \
	e2fsprogs:/sbin/mke2fs gcc:/usr/bin/gcc gdb:/usr/bin/gdb libc6-dev:/usr/include/stdio.h \
	qemu-system-x86:/usr/bin/qemu-system-x86_64 util-linux:/usr/bin/setpriv
MISSING = $(foreach need,$(SYSTEM),\
	$(if $(wildcard $(lastword $(subst :, ,$(need)))),,$(firstword $(subst :, ,$(need))))) \
	$(shell $(PYTHON) -c 'import ensurepip' 2>/dev/null || echo python3-venv)
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq

# These run with no operating system. Each gets a cargo call of its own, since one call would
# give them the features (such as `std`) that the other packages ask of shared dependencies.
FREESTANDING := wallet-emulator wallet-examiner wallet-monitor wallet-selftest wallet-gate wallet-libos
# These run in ring 0 of the confidential VM, where a panic ends it for every tenant. Clippy applies
# NO_PANIC to each crate of ours that they link. The emulator and its examiner are tools for tests.
RING_0 := wallet-monitor wallet-gate wallet-selftest
NO_PANIC := $(addprefix -D clippy::,expect_used indexing_slicing panic string_slice unreachable \
	unwrap_used allow_attributes allow_attributes_without_reason)

.PHONY: all system firmware guest lint minio test test-slow conformance boots soak tcb run bench prove clean $(FREESTANDING) wallet-sim
.PHONY: gramine-suites wallet-io wallet-provided binaries wheel test-host test-vm test-own-nodes fuzz
ifdef SIDE_BY_SIDE
# cargo would look for make's job slots, which are not passed on to it.
unexport MAKEFLAGS MFLAGS
else
.NOTPARALLEL:
endif

all: firmware guest

system:
	@missing="$(strip $(MISSING))"; [ -z "$$missing" ] || { echo "installing $$missing"; \
		$(APT) update && $(APT) install -y --no-install-recommends $$missing; }

$(BIN)/wallet: pyproject.toml | system
	[ -x $(BIN)/pip ] || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

$(FREESTANDING) wallet-sim:
	cargo build $(RELEASE) -p $@
	@install -CD $(WALLET_TARGET)/release/$@ $(OUT)/$@

# Static, so that they need no other file of their zygotes.
wallet-io wallet-provided:
	cargo rustc $(RELEASE) -p $@ --bin $@ -- -C target-feature=+crt-static -C strip=symbols
	@install -CD $(WALLET_TARGET)/release/$@ $(OUT)/$@

firmware: system $(BIN)/wallet binaries

# This sets nothing up, so that building a wheel needs no root.
binaries: $(FREESTANDING) wallet-sim wallet-io wallet-provided
	ovmf=$$(PYTHONPATH=pylib $(PYTHON) -c \
		'from wallet._build.guest_kernel import stock; print(stock())')/OVMF.fd \
	&& pack="cargo run $(RELEASE) -p wallet-igvm -- pack --gate $(OUT)/wallet-gate" \
	&& $$pack --ovmf "$$ovmf" --monitor $(OUT)/wallet-monitor --output $(OUT)/wallet.igvm \
	&& $$pack --ovmf "$$ovmf" --monitor $(OUT)/wallet-selftest --output $(OUT)/selftest.igvm
	PYTHONPATH=pylib $(PYTHON) -m wallet._build.origin

wheel: system $(BIN)/wallet
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir $(DIST) .

guest: $(BIN)/wallet
	$(BIN)/python -c 'from wallet._build.guest_image import build; build()'

lint: $(BIN)/wallet
	@cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 \
		|| rustup component add rustfmt clippy
	cargo fmt --all --check
	cargo clippy --workspace $(FREESTANDING:%=--exclude %) --exclude wallet-vmpl0 \
		--all-targets -- -D warnings
	for package in $(filter-out $(RING_0),$(FREESTANDING)); do \
		cargo clippy -p $$package --all-targets -- -D warnings || exit; done
	for package in $(RING_0); do \
		cargo clippy -p $$package --all-targets -- -D warnings $(NO_PANIC) || exit; done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The S3 server for the tests of storage. Without it they are skipped, and say so.
minio:
	@[ -x build/minio/bin/minio ] || ! command -v micromamba >/dev/null \
		|| micromamba create -qy -p $(CURDIR)/build/minio --override-channels -c conda-forge minio-server

# Each job prints when it ends.
AT_ONCE := --no-print-directory --output-sync --keep-going SIDE_BY_SIDE=1
# These boot their own machines, apart from the node that the other VM tests share.
OWN_NODES := $(patsubst %,tests/vm/test_%.py,emulator_abi gate_events launch monitor_boot \
	node_lifetime node_operations)

# Most steps of the set-up use one core or wait for downloads, so they overlap. A VM keeps about
# one core busy, so two parts of the tests run at once, and the third follows the first to end.
test: system
	$(MAKE) --jobs $(AT_ONCE) binaries guest minio
	@# Under PYTHONDONTWRITEBYTECODE each `wallet` command would compile its modules again.
	$(BIN)/python -m compileall -q pylib
	$(MAKE) --jobs=2 $(AT_ONCE) test-host test-vm test-own-nodes

test-host: lint
	$(BIN)/python tamarin/prove.py --check
	cargo test --workspace
	$(BIN)/pytest tests/unit

test-vm:
	$(BIN)/pytest tests/vm $(OWN_NODES:%=--ignore=%)

test-own-nodes:
	$(BIN)/pytest $(OWN_NODES)

test-slow: SYSTEM += postgresql:/usr/lib/postgresql
test-slow: all minio
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[cluster]'
	$(BIN)/pytest tests/slow

# MODULES="os ssl" runs only those.
conformance: SYSTEM += bubblewrap:/usr/bin/bwrap
conformance: all
	PYTHONPATH=tests $(BIN)/python -m conformance $(MODULES)

# WALLET_GRAMINE_SOURCE names Gramine's source, with its tests built. MODULES=pal runs only that.
gramine-suites: SYSTEM += bubblewrap:/usr/bin/bwrap
gramine-suites: all
	PYTHONPATH=tests $(BIN)/python -m conformance.gramine $(MODULES)

boots: all
	$(BIN)/pytest tests/soak/boots.py

soak: all
	$(BIN)/pytest -s tests/soak/run.py

# FUZZ_SECONDS of CPU time for each target.
FUZZ_SECONDS ?= 600
fuzz: SYSTEM += g++:/usr/bin/g++
fuzz: system
	fuzz/run $(FUZZ_SECONDS)

tcb: $(BIN)/wallet
	@$(BIN)/python bench/tcb.py

run: all
	$(BIN)/wallet sebs 110.dynamic-html

bench: SYSTEM += openssl:/usr/bin/openssl
bench: all
	$(BIN)/wallet bench --results docs/performance/results.json --page docs/performance.md

prove:
	$(PYTHON) tamarin/prove.py

clean:
	rm -rf build target .venv
