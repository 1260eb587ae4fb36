#!/bin/sh
# Usage: build.sh DIR
# Builds the peer of `bulkhead bench libraries` in DIR: three of its workloads, compiled to
# WebAssembly and from there by wasm2c. WABT may name the prefix where wabt is installed.
set -eu
here=$(realpath "$(dirname "$0")")
drivers=$here/../drivers
version=1.0.39
mkdir -p "$1"
out=$(realpath "$1")

wabt=${WABT:-$out/wabt}
if [ -z "${WABT:-}" ] && [ ! -d "$wabt" ] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$wabt" --channel conda-forge wabt=$version
fi
if [ "$("$wabt/bin/wasm2c" --version 2>/dev/null)" != $version ]; then
    echo "$wabt has no wabt $version. Install micromamba, which fetches it, or set WABT." >&2
    exit 1
fi
runtime=$wabt/share/wabt/wasm2c

# Until it is written again, the peer counts as absent.
rm -f "$out/description"
"$here/sources.sh" "$out/sources"
zlib=$out/sources/zlib
sqlite=$out/sources/sqlite

# Usage: build WORKLOAD FLAG_OR_SOURCE...
build() {
    name=$1
    shift
    echo "Building $name for wasm2c" >&2
    work=$out/work/$name
    mkdir -p "$work"
    clang --target=wasm32-wasi -mexec-model=reactor -O3 -mbulk-memory -msign-ext \
        -mnontrapping-fptoint -Wl,-z,stack-size=1048576 \
        -Wl,--export=input_room,--export=prepare,--export=work,--export=checksum \
        "$drivers/libraries/$name.c" "$drivers/workload.c" "$here/guest.c" "$@" \
        -o "$work/module.wasm"
    "$wabt/bin/wasm2c" --module-name module "$work/module.wasm" -o "$work/module.c"
    echo '#include "host.h"' >>"$work/module.c"
    # wasm2c needs the two -f flags to keep WebAssembly's meaning. Some Intel cores run a branch
    # slowly if it crosses a 32-byte line.
    clang -O3 -march=native -mfsgsbase -mbranches-within-32B-boundaries \
        -fno-optimize-sibling-calls -frounding-math \
        -DNDEBUG -DWASM_RT_ALLOW_SEGUE=1 -DWASM_RT_SEGUE_FREE_SEGMENT=1 \
        -I"$here" -I"$wabt/include" -I"$runtime" \
        "$work/module.c" "$drivers/rounds.c" \
        "$runtime/wasm-rt-impl.c" "$runtime/wasm-rt-mem-impl.c" -lm -o "$out/$name"
}

# Debian's build has UNALIGNED_OK too, and deflate is much slower without it.
for name in deflate inflate; do
    build $name -DUNALIGNED_OK -I"$zlib" "$zlib/adler32.c" "$zlib/compress.c" "$zlib/crc32.c" \
        "$zlib/deflate.c" "$zlib/trees.c" "$zlib/zutil.c" \
        "$zlib/inffast.c" "$zlib/inflate.c" "$zlib/inftrees.c"
done

# The last three are the options of Debian's build that bear on this workload.
build sqlite -I"$sqlite" "$sqlite/sqlite3.c" "$here/no_system.c" \
    -DSQLITE_OS_OTHER -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOCALTIME -DSQLITE_OMIT_LOAD_EXTENSION \
    -DSQLITE_SECURE_DELETE -DSQLITE_OMIT_LOOKASIDE -DSQLITE_LIKE_DOESNT_MATCH_BLOBS

zlib_version=$(sed -n 's/^#define ZLIB_VERSION "\(.*\)"/\1/p' "$zlib/zlib.h")
echo "wasm2c $version with Segue, with zlib $zlib_version from $(cat "$zlib.origin")" \
    "and SQLite from $(cat "$sqlite.origin")" | tee "$out/description"
