# The Galera and HAProxy parts of scripts/server. They run in the server's directory.
#
# A cluster takes a block of 16 ports, since each node must know the others' before it starts. The
# balancer has the first. Node N has 4N to 4N+3: SQL, replication, and the two state transfers.

galera_create() {
    local mariadb haproxy provider
    mariadb=$(find_mariadb) || die "found no MariaDB server; install one"
    provider=$(find_galera_provider) || die "found no Galera library; install it, or set GALERA_PROVIDER"
    haproxy=$(find_haproxy) || die "found no haproxy; install it"
    bin=$mariadb
    create_cluster "$1"

    # The balancer starts first: by binding its port it claims the block.
    (
        kind=balancer bin=$haproxy
        create_server balancer true
        start
    )
    local first_port node name
    first_port=$(cat balancer/port)
    name=cluster-$(random_hex 4)
    for node in $nodes; do
        (
            kind=galera
            create_server "$node" galera_initialise
        )
    done
    cluster_start
}

# The server writes its own only once it has joined.
galera_pid_file() { echo launched; }

galera_initialise() {
    port=$((first_port + 4 * node))
    echo "$port" >port
    # Not as root, because rsync would then drop the rights that a state transfer needs.
    mysql_configure nobody
    local peers=127.0.0.1:$((first_port + 5)),127.0.0.1:$((first_port + 9)),127.0.0.1:$((first_port + 13))
    cat >>my.cnf <<CONF
port = $port
binlog-format = ROW
innodb-autoinc-lock-mode = 2
wsrep-on = ON
wsrep-provider = "$provider"
wsrep-cluster-name = $name
wsrep-cluster-address = gcomm://$peers
wsrep-node-name = node-$node
wsrep-node-address = 127.0.0.1:$((port + 1))
wsrep-node-incoming-address = 127.0.0.1:$port
wsrep-sst-method = rsync
wsrep-sst-receive-address = 127.0.0.1:$((port + 3))
wsrep-provider-options = "gmcast.listen_addr=tcp://127.0.0.1:$((port + 1));ist.recv_addr=127.0.0.1:$((port + 2));ist.recv_bind=127.0.0.1:$((port + 2));gcache.size=64M;pc.recovery=false"
CONF
    if [ "$node" = 1 ]; then
        { echo "FLUSH PRIVILEGES;" && mysql_setup_sql && lag_table_sql; } >setup.sql
        hand_over_directory
        mysql_install --wsrep-on=OFF --extra-file=./setup.sql
        # One run gives the data a place in a cluster's history. Copies of it then join without
        # a full state transfer.
        echo "$kind" >kind
        start
        stop
    else
        cp -R ../1/data data
        rm -f data/galera.cache
        hand_over_directory
    fi
}

galera_launch() {
    local options=()
    # Galera refuses this unless the node was the last to leave.
    [ -n "$(running_peers)" ] || options+=(--wsrep-new-cluster)
    # After a crash only InnoDB knows the node's position. With it, the node fetches just the rest.
    if grep -qs 'seqno: *-1' data/grastate.dat; then
        "$(mysql_daemon)" --defaults-file="$dir/my.cnf" --wsrep-recover </dev/null >log 2>&1 || return 1
        options+=("--wsrep-start-position=$(sed -n 's/.*Recovered position: //p' log | tail -n 1)")
    fi
    mysql_run_daemon ${options[@]+"${options[@]}"} && wait_until galera_is_synced
}

galera_is_synced() {
    is_running || die_with_log "the node has ended"
    [ "$(mysql_sql "SHOW STATUS WHERE Variable_name IN ('wsrep_local_state_comment', 'wsrep_ready')" \
        2>/dev/null | cut -f 2 | xargs)" = "Synced ON" ] || { sleep 0.1 && false; }
}

galera_forget_crashed_process() { mysql_forget_crashed_process; }

galera_cut_off() { mysql_sql "SET GLOBAL wsrep_provider_options = 'gmcast.isolate=1'"; }

galera_rejoin() {
    mysql_sql "SET GLOBAL wsrep_provider_options = 'gmcast.isolate=0'"
    galera_catch_up
}

# A node that was away can call itself synced before it learns otherwise. A causal read cannot.
galera_catch_up() {
    wait_until galera_reads_causally || die_with_log "the node did not catch up"
}

galera_reads_causally() {
    galera_is_synced &&
        mysql_sql "SET wsrep_sync_wait = 1; SELECT COUNT(*) FROM test.apply_lag" >/dev/null 2>&1
}

# Replicated as text, this statement sleeps only in this node's applier. The node goes on serving
# clients, which it would not under a lock.
galera_lag() {
    on_peer "$(running_peers | sed -n 1p)" mysql_sql "SET binlog_format = STATEMENT;
        INSERT INTO test.apply_lag (n) VALUES (SLEEP(IF(@@port = $(cat port), $1, 0)))"
}

balancer_pid_file() { echo pid; }

balancer_pick_port() {
    local first
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        first=$((26000 + RANDOM % 400 * 16))
        [ -n "$(ss -Htan "sport >= :$first and sport < :$((first + 16))" 2>/dev/null)" ] || break
    done
    echo "$first"
}

# It checks no node's health, so that clients meet every state that a node can be in.
balancer_launch() {
    cat >haproxy.cfg <<CONF
global
    noreuseport
    nbthread 1
    maxconn 450
defaults
    mode tcp
    timeout connect 1s
    timeout client 1h
    timeout server 1h
    retries 2
    option redispatch 1
listen galera
    bind 127.0.0.1:$port
    balance roundrobin
    server node-1 127.0.0.1:$((port + 4))
    server node-2 127.0.0.1:$((port + 8))
    server node-3 127.0.0.1:$((port + 12))
CONF
    "$bin/haproxy" -D -f "$dir/haproxy.cfg" -p "$dir/pid" </dev/null >>log 2>&1
}

balancer_forget_crashed_process() { rm -f pid; }
