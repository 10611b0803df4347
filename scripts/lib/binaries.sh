# Finds the servers' binaries. Each find_ function prints a path, or fails.

# directory_with PROGRAM DIRECTORY...
directory_with() {
    local program=$1 directory
    shift
    for directory in "$@"; do
        if [ -n "$directory" ] && [ -x "$directory/$program" ]; then
            (cd "$directory" && pwd)
            return
        fi
    done
    return 1
}

# Follows links, because a program's companions lie beside the real file.
directory_on_path() {
    local program
    program=$(command -v "$1") && dirname "$(readlink -f "$program" 2>/dev/null || echo "$program")"
}

find_postgres() {
    if [ -n "${POSTGRES_BIN:-}" ]; then
        directory_with postgres "$POSTGRES_BIN"
    else
        # Packages keep the server off PATH. The newest version comes first.
        directory_with postgres "$(directory_on_path postgres)" $(
            ls -d /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \
                /opt/homebrew/opt/postgresql*/bin /usr/local/opt/postgresql*/bin 2>/dev/null |
                sort -rV
        )
    fi
}

find_mysql() {
    if [ -n "${MYSQL_BIN:-}" ]; then
        directory_with mariadbd "$MYSQL_BIN" || directory_with mysqld "$MYSQL_BIN"
    else
        directory_with mariadbd "$(directory_on_path mariadbd)" /usr/sbin /usr/libexec ||
            directory_with mysqld "$(directory_on_path mysqld)" /usr/sbin /usr/libexec
    fi
}

find_pgbouncer() {
    if [ -n "${PGBOUNCER_BIN:-}" ]; then
        directory_with pgbouncer "$PGBOUNCER_BIN"
    else
        directory_with pgbouncer "$(directory_on_path pgbouncer)" /usr/sbin
    fi
}

# For Galera, which needs MariaDB even when MYSQL_BIN names MySQL.
find_mariadb() {
    directory_with mariadbd "${MYSQL_BIN:-}" "$(directory_on_path mariadbd)" /usr/sbin /usr/libexec
}

find_galera_provider() {
    if [ -n "${GALERA_PROVIDER:-}" ]; then
        [ -f "$GALERA_PROVIDER" ] && echo "$GALERA_PROVIDER"
        return
    fi
    local library
    for library in /usr/lib{,64}/galera{,-4}/libgalera_smm.so \
        {/opt/homebrew,/usr/local}/{opt/mariadb/,}lib/libgalera_smm.{so,dylib}; do
        [ -f "$library" ] && echo "$library" && return
    done
    return 1
}

find_haproxy() {
    directory_with haproxy "$(directory_on_path haproxy)" /usr/sbin
}
