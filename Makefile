NEED := scripts/need-packages.sh
BUILD_PACKAGES := gcc libc6-dev binutils
DEMO_PACKAGES := curl nginx zlib1g-dev
DRIVER_PACKAGES := libbz2-dev libexpat1-dev libjpeg-dev liblzma-dev libpcre2-dev libsqlite3-dev \
	libssl-dev libxml2-dev libzstd-dev zlib1g-dev
BENCH_PACKAGES := $(DEMO_PACKAGES) $(DRIVER_PACKAGES) git pigz
PEER_PACKAGES := clang dpkg-dev libclang-rt-dev-wasm32 lld tcl wasi-libc
EXEC_PACKAGES := bsdutils clang g++ jq lua5.4 mawk perl ripgrep sqlite3 xz-utils zstd
TEST_PACKAGES := $(BENCH_PACKAGES) $(EXEC_PACKAGES) gdb libcap2-bin linux-perf python3
LINT_PACKAGES := $(DRIVER_PACKAGES) clang-format clang-tidy git python3-venv shellcheck
SEEDED_TESTS := contract damaged differential encodings fuzz guards hostile mutation policy replies
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: all bench bench-peer demo fuzz lint test test-full
.NOTPARALLEL:

all:
	@scripts/need-rust.sh
	@$(NEED) $(BUILD_PACKAGES)
	cargo build --release

bench: all
	@$(NEED) $(BENCH_PACKAGES)
	@for experiment in nginx-gzip git-log start gate libraries translate; do \
		$(RELEASE)/bulkhead bench $$experiment --out $(RELEASE)/results $(BENCH_FLAGS) && echo || exit; \
	done

bench-peer:
	@$(NEED) $(BUILD_PACKAGES) $(PEER_PACKAGES)
	crates/bench/peer/build.sh $(RELEASE)/bench-peer

demo: all
	@$(NEED) $(DEMO_PACKAGES)
	@examples/demo.sh $(RELEASE)/bulkhead

fuzz: export BULKHEAD_FUZZ_SCALE ?= 100
fuzz: all
	@$(NEED) $(TEST_PACKAGES)
	cargo test --release --workspace --no-fail-fast $(SEEDED_TESTS:%=--test %)
	cargo test --release --workspace --test exec fuzz

lint:
	@scripts/need-rust.sh rustfmt clippy
	@$(NEED) $(BUILD_PACKAGES) $(LINT_PACKAGES)
	scripts/lint.sh

test test-full: lint all
	@$(NEED) $(TEST_PACKAGES)
	rm -rf $(RELEASE)/end-to-end
	cargo test --release --workspace --no-fail-fast -- $(TEST_FLAGS)

test-full: TEST_FLAGS += --include-ignored
test-full: export BULKHEAD_FUZZ_SCALE := 20
