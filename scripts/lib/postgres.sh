# The PostgreSQL and PgBouncer parts of scripts/server. They run in the server's directory.

postgres_pid_file() { echo data/postmaster.pid; }

postgres_initialise() {
    hand_over_directory
    # A plain password, on loopback only: SCRAM is slow in a client built without optimisation.
    unprivileged "$bin/initdb" -D "$dir/data" --username=admin --pwfile="$dir/password" \
        --auth=password --encoding=UTF8 --locale=C --no-sync >>log 2>&1 ||
        die_with_log "initdb failed"
    cat >>data/postgresql.conf <<CONF
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 410
dynamic_shared_memory_type = mmap
wal_keep_size = 64MB
CONF
    # Commits stay synchronous: the log reaches the kernel, which outlives the server.
    [ "${DURABLE:-}" = 1 ] || printf 'fsync = off\nshared_buffers = 32MB\n' >>data/postgresql.conf
}

postgres_launch() {
    # Without a valid locale, the server does not start on macOS.
    unprivileged env LC_ALL=C "$bin/pg_ctl" start --wait -D "$dir/data" -l "$dir/log" \
        -o "-p $port" </dev/null >>log 2>&1
}

postgres_forget_crashed_process() {
    # Nothing else would free the shared memory of a server that is never started again.
    ipcrm -m "$(awk 'NR == 7 { print $2 }' data/postmaster.pid)" 2>/dev/null || true
    # PostgreSQL would take an unreaped process for a running server.
    rm -f data/postmaster.pid
}

on_primary() {
    PGPASSWORD=$password "$bin/psql" -XAtq -h 127.0.0.1 -p "$primary_port" -U admin -d postgres -c "$1"
}

standby_initialise() {
    standby_name=standby_$$
    hand_over_directory
    PGPASSWORD=$password unprivileged "$bin/pg_basebackup" -D "$dir/data" --checkpoint=fast \
        --no-sync --write-recovery-conf \
        -d "host=127.0.0.1 port=$primary_port user=admin application_name=$standby_name" \
        >>log 2>&1 || die_with_log "pg_basebackup failed"
    # Once promoted, it must not wait for a standby of the old primary.
    echo "synchronous_standby_names = ''" >>data/postgresql.auto.conf
}

standby_attach() {
    local state=async
    if [ "${SYNCHRONOUS:-}" = 1 ]; then
        state=sync
        on_primary "ALTER SYSTEM SET synchronous_standby_names = '$standby_name'"
        on_primary "SELECT pg_reload_conf()" >/dev/null
    fi
    wait_until standby_is_streaming "$state" || die_with_log "the standby did not start streaming"
}

standby_is_streaming() {
    [ "$(on_primary "SELECT state, sync_state FROM pg_stat_replication
                     WHERE application_name = '$standby_name'")" = "streaming|$1" ]
}

pgbouncer_pid_file() { echo pid; }

pgbouncer_initialise() {
    echo "\"admin\" \"$password\"" >users
    # Each test has a database, and so a pool, of its own. Idle ones must not fill the server.
    cat >settings.ini <<CONF
[databases]
* = host=127.0.0.1 port=$primary_port

[pgbouncer]
pool_mode = transaction
listen_addr = 127.0.0.1
unix_socket_dir =
auth_type = plain
auth_file = $dir/users
max_client_conn = 600
server_idle_timeout = 2
autodb_idle_timeout = 60
server_login_retry = 1
ignore_startup_parameters = extra_float_digits
logfile = $dir/log
pidfile = $dir/pid
CONF
    # Named prepared statements survive transaction pooling from version 1.21 on.
    if "$bin/pgbouncer" --version | awk -F '[ .]' 'NR == 1 { new = $2 > 1 || $3 >= 21 } END { exit !new }'; then
        echo "max_prepared_statements = 200" >>settings.ini
    fi
    : >pgbouncer.ini
    hand_over_directory
}

pgbouncer_launch() {
    { cat settings.ini && echo "listen_port = $port"; } >pgbouncer.ini
    : >log
    rm -f pid
    unprivileged "$bin/pgbouncer" --daemon "$dir/pgbouncer.ini" </dev/null >>log 2>&1 &&
        wait_until grep -qE 'process up|FATAL' log && is_running
}

pgbouncer_forget_crashed_process() { rm -f pid; }
