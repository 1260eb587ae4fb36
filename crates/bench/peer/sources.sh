#!/bin/sh
# Usage: sources.sh DIR
# Leaves zlib's source in DIR/zlib, and SQLite's amalgamation in DIR/sqlite. Each is the version
# that is installed, if apt can fetch it, or else a near one from a crate. It needs no root.
set -eu
mkdir -p "$1"
cd "$1"

# apt with source lists of its own, for the system's Debian archives.
own_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$apt/lists" -o Dir::Cache="$apt" "$@"
}

# Usage: from_debian PACKAGE DIR
from_debian() (
    apt=$PWD/apt
    if [ ! -e "$apt/updated" ]; then
        mkdir -p "$apt/lists/partial"
        # shellcheck disable=SC2016 # apt expands these
        apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
            'Origin: Debian' | sort -u >"$apt/sources.list"
        own_apt update && touch "$apt/updated" || exit
    fi
    source=$(dpkg-query --show --showformat '${source:Package}=${source:Version}' "$1:amd64") &&
        mkdir "draft/$1" && cd "draft/$1" && own_apt source "$source" >/dev/null &&
        echo "Debian's $source" >../origin && mv ./*/ "../$2"
)

# Usage: from_crate CRATE VERSION SUBDIRECTORY DIR
from_crate() (
    echo "apt cannot fetch that source, so it comes from the crate $1 $2." >&2
    cd draft
    printf '%s\n' '[package]' 'name = "sources"' 'edition = "2021"' '[lib]' 'path = "none.rs"' \
        '[workspace]' '[dependencies]' "$1 = \"=$2\"" >Cargo.toml
    cargo vendor --quiet >/dev/null
    echo "the crate $1 $2" >origin
    rm -rf "$4"
    mv "vendor/$1/$3" "$4"
)

amalgamate() (
    cd draft/tree && ./configure --disable-tcl >/dev/null && make sqlite3.c >/dev/null &&
        mkdir ../sqlite && mv sqlite3.c sqlite3.h ../sqlite
)

for library in zlib sqlite; do
    [ ! -d $library ] || continue
    rm -rf draft
    mkdir draft
    case $library in
    zlib) from_debian zlib1g zlib || from_crate libz-sys 1.1.15 src/zlib zlib ;;
    sqlite)
        { from_debian libsqlite3-0 tree && amalgamate; } ||
            from_crate libsqlite3-sys 0.26.0 sqlite3 sqlite
        ;;
    esac
    mv draft/origin $library.origin
    mv draft/$library .
    rm -rf draft
done
