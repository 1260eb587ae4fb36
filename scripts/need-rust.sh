#!/bin/sh
# Usage: need-rust.sh [rustfmt] [clippy]
# Fails with advice unless the Rust toolchain is new enough and has these components.
set -eu

needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../Cargo.toml")

fail() {
    echo "$1" >&2
    exit 1
}

advice="Install it with rustup (https://rustup.rs), or run \`rustup update stable\` if you have that."
version=$(cargo --version 2>/dev/null) ||
    fail "Bulkhead needs Rust $needed or later, and cargo is not in PATH. $advice"
found=$(echo "$version" | cut -d ' ' -f 2)
printf '%s\n' "$needed" "$found" | sort --check=quiet --version-sort ||
    fail "Bulkhead needs Rust $needed or later, and this is $found. $advice"

for component; do
    cargo "${component#rust}" --version >/dev/null 2>&1 ||
        fail "$component is missing. Run \`rustup component add $component\`."
done
