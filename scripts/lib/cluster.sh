# What Galera and a MySQL replication group share in scripts/server.
#
# A cluster's directory holds a server directory for each node, named 1, 2 and 3, and for Galera
# one named balancer.

nodes="1 2 3"

# on_member NAME COMMAND... runs a command on one server of the cluster that is open.
on_member() {
    (
        open_server "$dir/$1"
        shift
        "$@"
    )
}

# on_peer NAME COMMAND... does the same from one of its nodes.
on_peer() { on_member "../$1" "${@:2}"; }

# Prints the names of the other nodes that are running.
running_peers() {
    local node
    for node in $nodes; do
        [ "$dir" -ef "../$node" ] || [ ! -f "../$node/kind" ] || ! on_peer "$node" is_running ||
            echo "$node"
    done
}

# in_parallel "NAME..." COMMAND... runs `COMMAND... NAME` for each name, and fails if any does.
in_parallel() {
    local name job started= status=0
    for name in $1; do
        "${@:2}" "$name" &
        started="$started $!"
    done
    for job in $started; do
        wait "$job" || status=1
    done
    return "$status"
}

# The directory is marked at once, so that `crash` finds the nodes of a half-made cluster.
create_cluster() {
    kind=cluster
    password=$(new_password)
    create_server "$1" true
    # Under root the nodes may run as another user, who has to pass through.
    chmod 711 "$dir"
    chmod 600 password
}

cluster_start() {
    local member
    # One at a time: nodes that join together wait for each other's timeouts.
    for member in balancer $nodes; do
        [ ! -d "$member" ] || on_member "$member" start
    done
}

# Node 1 comes last, so that after `stop` it is the one that may found the cluster again.
cluster_each() {
    local member
    for member in balancer 3 2 1; do
        [ ! -f "$member/kind" ] || on_member "$member" "$@"
    done
}

cluster_url() {
    if [ -d balancer ]; then
        on_member balancer print_url
    else
        on_member 1 group_primary_url
    fi
}

# Returns once every node has applied all that was committed before the call.
cluster_catch_up() {
    local node
    for node in $nodes; do
        on_member "$node" "$(cat "$node/kind")_catch_up"
    done
}

# A write to this table is what holds up a node's applier.
lag_table_sql() {
    echo "CREATE TABLE IF NOT EXISTS test.apply_lag (id SERIAL, n INT, PRIMARY KEY (id));"
}
