#!/bin/sh
# Usage: demo.sh BULKHEAD
# Runs nginx on loopback with a faulty zlib, unprotected and then sealed, and measures the cost.
set -eu
PATH=$PATH:/usr/sbin

bulkhead=$1
site=$(mktemp -d)

stop() {
    [ -s "$site/nginx.pid" ] || return 0
    kill "$(cat "$site/nginx.pid")" || return 0
    while [ -e "$site/nginx.pid" ]; do sleep 0.1; done
}
trap 'stop; rm -rf "$site"' EXIT
trap 'exit 1' HUP INT TERM

fail() {
    echo "The demo failed: $1" >&2
    cat "$site/error.log" >&2
    exit 1
}

# Usage: start [WRAPPER...]
start() {
    port=$(shuf -i 20000-32000 -n 1)
    cat >"$site/nginx.conf" <<END
pid nginx.pid;
error_log error.log;
events {}
http {
    access_log off;
    client_body_temp_path temp; fastcgi_temp_path temp; proxy_temp_path temp;
    scgi_temp_path temp; uwsgi_temp_path temp;
    gzip on;
    server {
        listen 127.0.0.1:$port;
        location = /worker { return 200 \$pid; }
    }
}
END
    LD_LIBRARY_PATH=$site/lib "$@" nginx -p "$site" -c nginx.conf -e stderr 2>"$site/error.log" ||
        fail "nginx did not start. If port $port was taken, run it again."
    until [ -s "$site/nginx.pid" ]; do sleep 0.1; done
}

get() {
    curl --disable --noproxy '*' --fail --silent --compressed -m 30 "http://127.0.0.1:$port/$1"
}

# Sets `before` and `after` to the worker's pid around a request that makes zlib crash.
browse() {
    before=$(get worker) || fail "nginx does not answer."
    for page in good.html bad.html good.html; do
        if get $page | cmp -s - "$site/html/$page"; then result=ok; else result=failed; fi
        printf '   GET /%-10s %s\n' $page $result
        [ $page = bad.html ] || [ $result = ok ] || fail "a good request was lost."
    done
    after=$(get worker) || fail "nginx no longer answers."
}

mkdir "$site/html" "$site/lib"
"$(dirname "$0")/../tests/fixtures/faulty/build.sh" "$site/lib"
seq 1000 >"$site/html/good.html"
{
    echo '!bug crash'
    seq 1000
} >"$site/html/bad.html"
chmod -R a+rX "$site"
echo "This zlib writes through a null pointer when it compresses bad.html."

printf '\n1. nginx\n'
start
browse
[ "$before" != "$after" ] || fail "the planted bug did no harm."
echo "   Unprotected, the worker died with all its connections (pid $before, now $after):"
sed -n 's/.*\(worker process .* exited on signal.*\)/     \1/p' "$site/error.log"
stop

printf '\n2. bulkhead run --isolate libz -- nginx\n'
start "$bulkhead" run --isolate libz --log "$site/log.jsonl" --
browse
[ "$before" = "$after" ] || fail "the sealed worker died."
fault=$(grep '"fault"' "$site/log.jsonl") || fail "no fault was logged."
echo "   Sealed, one request failed and the worker lives (pid $after). The log says why:"
echo "     $fault"
stop

printf '\n3. The cost, with the stock zlib: bulkhead bench nginx-gzip --quick\n\n'
"$bulkhead" bench nginx-gzip --quick
