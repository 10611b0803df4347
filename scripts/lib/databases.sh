# Gives a script its databases. Source this file, then call `provide_databases`.
#
# That exports POSTGRES_URL, PGBOUNCER_URL and MYSQL_URL, starting throwaway servers for each one
# not already set, and TEST_SERVERS_DIR. `provide_databases --galera` adds GALERA_URL, a balancer
# before three nodes. Every server under that directory is removed when the script exits.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
. "$scripts/lib/binaries.sh"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# All are needed even with the URLs set: tests that crash a server start their own.
install_missing_servers() {
    local apt_packages= brew_packages=
    if [ -z "${POSTGRES_BIN:-}" ] && ! find_postgres >/dev/null; then
        apt_packages="postgresql" brew_packages="postgresql@17"
    fi
    if { [ -z "${MYSQL_BIN:-}" ] && ! find_mysql; } >/dev/null ||
        { [ "${1:-}" = --galera ] && ! find_mariadb; } >/dev/null; then
        apt_packages="$apt_packages mariadb-server" brew_packages="$brew_packages mariadb"
    fi
    if [ -z "${PGBOUNCER_BIN:-}" ] && ! find_pgbouncer >/dev/null; then
        apt_packages="$apt_packages pgbouncer" brew_packages="$brew_packages pgbouncer"
    fi
    if [ "${1:-}" = --galera ]; then
        if [ -z "${GALERA_PROVIDER:-}" ] && ! find_galera_provider >/dev/null; then
            apt_packages="$apt_packages galera-4" brew_packages="$brew_packages mariadb"
        fi
        if ! find_haproxy >/dev/null; then
            apt_packages="$apt_packages haproxy" brew_packages="$brew_packages haproxy"
        fi
        if ! command -v rsync >/dev/null; then
            apt_packages="$apt_packages rsync" brew_packages="$brew_packages rsync"
        fi
    fi
    [ -n "$apt_packages" ] || return 0

    if command -v apt-get >/dev/null; then
        echo "Installing with apt:" $apt_packages >&2
        as_root apt-get update -qq || echo "Trying the package lists that are there." >&2
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends procps $apt_packages >&2
    elif command -v brew >/dev/null; then
        brew install $brew_packages >&2
    else
        echo "Install these, then run this again:" $apt_packages >&2
        exit 1
    fi
}

remove_servers() {
    trap '' INT TERM HUP
    # A server that is still being created cannot be found yet.
    wait
    local marker
    for marker in "$TEST_SERVERS_DIR"/*/kind; do
        [ ! -f "$marker" ] || "$scripts/server" crash "$(dirname "$marker")" || true
    done
    rm -rf "$TEST_SERVERS_DIR"
}

# start_server NAME COMMAND... keeps the server in NAME, and its URL in NAME.url.
start_server() {
    "$scripts/server" "${@:2}" "$TEST_SERVERS_DIR/$1" >"$TEST_SERVERS_DIR/$1.url"
}

# PgBouncer always stands before a throwaway server, even if POSTGRES_URL names the user's.
start_postgres_and_pgbouncer() {
    start_server postgres start postgres
    [ -n "${PGBOUNCER_URL:-}" ] || start_server pgbouncer pgbouncer "$TEST_SERVERS_DIR/postgres"
}

provide_databases() {
    install_missing_servers "$@"

    TEST_SERVERS_DIR=$(mktemp -d "${TMPDIR:-/tmp}/tower-db-retry.XXXXXX")
    trap remove_servers EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
    # Under root, PostgreSQL runs as another user, who has to pass through.
    chmod 711 "$TEST_SERVERS_DIR"

    local starting= job
    if [ -z "${POSTGRES_URL:-}" ] || [ -z "${PGBOUNCER_URL:-}" ]; then
        start_postgres_and_pgbouncer &
        starting=$!
    fi
    if [ -z "${MYSQL_URL:-}" ]; then
        start_server mysql start mysql &
        starting="$starting $!"
    fi
    if [ "${1:-}" = --galera ] && [ -z "${GALERA_URL:-}" ]; then
        start_server galera start galera &
        starting="$starting $!"
    fi
    for job in $starting; do
        wait "$job" || exit 1
    done

    POSTGRES_URL=${POSTGRES_URL:-$(cat "$TEST_SERVERS_DIR/postgres.url")}
    MYSQL_URL=${MYSQL_URL:-$(cat "$TEST_SERVERS_DIR/mysql.url")}
    PGBOUNCER_URL=${PGBOUNCER_URL:-$(cat "$TEST_SERVERS_DIR/pgbouncer.url")}
    export POSTGRES_URL MYSQL_URL PGBOUNCER_URL TEST_SERVERS_DIR
    if [ "${1:-}" = --galera ]; then
        GALERA_URL=${GALERA_URL:-$(cat "$TEST_SERVERS_DIR/galera.url")}
        export GALERA_URL
    fi
}
