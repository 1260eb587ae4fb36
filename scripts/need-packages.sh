#!/bin/sh
# Usage: need-packages.sh PACKAGE...
# Installs those of these Debian packages that are missing. Only then does it need root.
set -eu
PATH=$PATH:/usr/sbin:/sbin

# It looks for what a package provides, so a tool that came from elsewhere counts too.
is_present() {
    case $1 in
    gcc) command -v cc ;;
    binutils) command -v objcopy ;;
    libc6-dev) test -e /usr/include/stdio.h ;;
    zlib1g-dev) test -e /usr/include/zlib.h ;;
    python3) test -x /usr/bin/python3 ;;
    tcl) command -v tclsh ;;
    lld) command -v wasm-ld ;;
    *) command -v "$1" || dpkg-query --status "$1" 2>&1 | grep '^Status: .* installed$' ;;
    esac >/dev/null
}

missing=
for package; do
    is_present "$package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

fail() {
    echo "These Debian packages are missing:$missing. $1" >&2
    exit 1
}

command -v apt-get >/dev/null || fail "Install your system's equivalents, then try again."
if [ "$(id -u)" -ne 0 ]; then
    command -v sudo >/dev/null || fail "Run \`$0$missing\` as root, then try again."
    echo "Asking for root to install:$missing" >&2
    # shellcheck disable=SC2086 # one word for each package
    exec sudo "$0" $missing
fi

# Debian starts a service as it installs it, unless this file forbids that.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ] && [ ! -L $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
fi

apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing

# The nginx that was just installed would otherwise take port 80 at the next boot.
case "$missing " in
*" nginx "*) update-rc.d nginx disable ;;
esac
