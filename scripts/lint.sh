#!/bin/sh
# Checks formatting and runs the linters, for every language in the repository.
set -eu
cd "$(dirname "$0")/.."

out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

# These are compiled by a build script, so cargo does not see them.
lint_embedded() {
    clippy-driver --edition 2024 --crate-type "$1" -C panic=abort --emit metadata --out-dir "$out" \
        -D warnings -D clippy::undocumented_unsafe_blocks "crates/cli/embedded/$2"
}

# Usage: on_tracked PATTERN COMMAND...
on_tracked() {
    git ls-files -z "$1" >"$out/files"
    shift
    xargs -0 -r -a "$out/files" -n 8 -P "$(nproc)" "$@"
}

cargo fmt --all --check
rustfmt --edition 2024 --check crates/cli/embedded/*.rs tests/fixtures/exec/*.rs
cargo clippy --release --workspace --all-targets -- -D warnings
lint_embedded cdylib auditor.rs
lint_embedded bin resident.rs

printf '%s\n' -D_GNU_SOURCE -Wall -Wextra -isystem/usr/include/libxml2 >"$out/compile_flags.txt"
on_tracked '*.[ch]' clang-format --dry-run --Werror
on_tracked '*.cpp' clang-format --dry-run --Werror
on_tracked '*.c' clang-tidy --quiet -p "$out" --extra-arg=-fno-caret-diagnostics
on_tracked '*.sh' shellcheck
shellcheck .ci/run

# Debian 12 has no ruff.
ruff=${CARGO_TARGET_DIR:-target}/ruff
[ -x "$ruff/bin/ruff" ] || { /usr/bin/python3 -m venv "$ruff" && "$ruff/bin/pip" install --quiet 'ruff~=0.14.0'; }
on_tracked '*.py' "$ruff/bin/ruff" check --quiet --no-cache
on_tracked '*.py' "$ruff/bin/ruff" format --quiet --no-cache --check --line-length 100
