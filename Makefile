NEED := scripts/need-packages.sh
BUILD_PACKAGES := gcc libc6-dev binutils
DEMO_PACKAGES := curl nginx wrk zlib1g-dev
TEST_PACKAGES := $(DEMO_PACKAGES) git pigz python3
LINT_PACKAGES := clang-format clang-tidy git python3-venv shellcheck zlib1g-dev
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: all demo lint test test-full
.NOTPARALLEL:

all:
	@scripts/need-rust.sh
	@$(NEED) $(BUILD_PACKAGES)
	cargo build --release

demo: all
	@$(NEED) $(DEMO_PACKAGES)
	@examples/demo.sh $(RELEASE)/bulkhead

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
