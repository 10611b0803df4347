# The MySQL group replication part of scripts/server. It runs in a member's directory.

group_create() {
    [ -n "${MYSQL_BIN:-}" ] && bin=$(find_mysql) && ! is_mariadb ||
        die "a replication group needs MYSQL_BIN, a directory with mysqld and mysql of MySQL 8.0.30 or later"
    mysql_tool mysql mariadb >/dev/null || die "found no mysql client in $bin or on PATH"
    create_cluster "$1"
    local group_name
    group_name=$(new_uuid)
    in_parallel "$nodes" group_create_member
    cluster_start
}

group_create_member() {
    kind=group
    local node=$1
    create_server "$node" group_initialise
}

group_pid_file() { echo pid; }

group_initialise() {
    mysql_configure root
    # The MYSQL stack talks through the SQL port, so a member needs no other.
    # EVENTUAL is the weakest consistency, and the default before MySQL 8.4.
    cat >>my.cnf <<CONF
server-id = $node
report-host = 127.0.0.1
log-bin = binlog
performance-schema = on
gtid-mode = ON
enforce-gtid-consistency = ON
relay-log = relay
sql-generate-invisible-primary-key = ON
plugin-load-add = group_replication.so
loose-group-replication-group-name = $group_name
loose-group-replication-start-on-boot = OFF
loose-group-replication-communication-stack = MYSQL
loose-group-replication-ssl-mode = REQUIRED
loose-group-replication-recovery-use-ssl = ON
loose-group-replication-consistency = EVENTUAL
CONF
    [ "${DURABLE:-}" = 1 ] || echo "sync-binlog = 0" >>my.cnf
    # Unlogged, or each member would have transactions that the group lacks.
    {
        echo "SET sql_log_bin = 0;"
        mysql_setup_sql
        lag_table_sql
    } >setup.sql
    mysql_install
}

group_launch() {
    mysql_launch || return 1
    local peer seeds= is_first=ON
    for peer in $(running_peers); do
        seeds=${seeds:+$seeds,}127.0.0.1:$(cat "../$peer/port") is_first=OFF
    done
    [ -f port ] || mysql_sql "CHANGE REPLICATION SOURCE TO SOURCE_USER = 'admin',
        SOURCE_PASSWORD = '$password' FOR CHANNEL 'group_replication_recovery'" >>log 2>&1
    # After a crash, the group refuses a member until it has expelled its former self.
    wait_until group_join && wait_until group_is_online
}

group_join() {
    mysql_sql "SET GLOBAL group_replication_local_address = '127.0.0.1:$port',
            GLOBAL group_replication_group_seeds = '$seeds',
            GLOBAL group_replication_bootstrap_group = $is_first;
        START GROUP_REPLICATION;
        SET GLOBAL group_replication_bootstrap_group = OFF" >>log 2>&1 || { sleep 1 && false; }
}

group_is_online() {
    [ "$(mysql_sql "SELECT member_state FROM performance_schema.replication_group_members
                    WHERE member_id = @@server_uuid")" = ONLINE ] || { sleep 0.1 && false; }
}

group_is_writable() { [ "$(mysql_sql "SELECT @@read_only")" = 0 ]; }

group_forget_crashed_process() { mysql_forget_crashed_process; }

group_primary_port() {
    mysql_sql "SELECT member_port FROM performance_schema.replication_group_members
               WHERE member_role = 'PRIMARY'"
}

group_primary_url() { mysql_url "$(group_primary_port)"; }

group_switch_over() {
    mysql_sql "SELECT group_replication_set_as_primary(@@server_uuid)" >/dev/null
    wait_until group_is_writable || die_with_log "the member did not become the primary"
}

group_catch_up() {
    mysql_sql "SET group_replication_consistency = 'BEFORE'; SELECT COUNT(*) FROM test.apply_lag" >/dev/null
}

# A session holds a lock, for that long, which the applier needs for the primary's next write.
group_lag() {
    local primary_port
    primary_port=$(group_primary_port)
    [ "$primary_port" != "$(cat port)" ] || die "the primary has nothing to apply"
    rm -f locked
    mysql_sql "LOCK TABLES test.apply_lag READ; SELECT 1; DO SLEEP($1)" </dev/null >locked 2>>log &
    wait_until test -s locked || die_with_log "could not hold up the applier"
    port=$primary_port mysql_sql "INSERT INTO test.apply_lag (n) VALUES (0)"
}
