# The MariaDB and MySQL part of scripts/server. It runs in the server's directory.

mysql_pid_file() { echo pid; }

mysql_daemon() {
    if [ -x "$bin/mariadbd" ]; then echo "$bin/mariadbd"; else echo "$bin/mysqld"; fi
}

is_mariadb() {
    case $("$(mysql_daemon)" --version) in *MariaDB*) return 0 ;; *) return 1 ;; esac
}

# Prints the first of the named programs that lies beside the server, or failing that on PATH.
mysql_tool() {
    local PATH=$bin:$bin/../bin:$bin/../scripts:$PATH name
    for name in "$@"; do
        command -v "$name" && return
    done
    return 1
}

mysql_initialise() {
    mysql_configure root
    mysql_setup_sql >setup.sql
    mysql_install
}

# mysql_configure USER, who runs the server if root starts it.
mysql_configure() {
    # The socket's path is relative, to the data directory, because its length is limited.
    cat >my.cnf <<CONF
[mysqld]
datadir = "$dir/data"
tmpdir = "$dir"
pid-file = "$dir/pid"
socket = socket
bind-address = 127.0.0.1
skip-name-resolve
skip-log-bin
max-connections = 410
max-connect-errors = 4294967295
max-allowed-packet = 64M
character-set-server = utf8mb4
performance-schema = off
loose-mysqlx = off
CONF
    [ "$(id -u)" != 0 ] || echo "user = $1" >>my.cnf
    # At 2 a commit writes the log to the kernel, which outlives the server.
    [ "${DURABLE:-}" = 1 ] || cat >>my.cnf <<CONF
innodb-flush-log-at-trx-commit = 2
innodb-flush-method = nosync
innodb-doublewrite = 0
innodb-buffer-pool-size = 64M
loose-innodb-log-file-size = 16M
CONF
}

mysql_setup_sql() {
    cat <<SQL
CREATE DATABASE IF NOT EXISTS test;
CREATE USER IF NOT EXISTS admin@'%' IDENTIFIED BY '$password';
GRANT ALL ON *.* TO admin@'%' WITH GRANT OPTION;
SQL
}

# Arguments go to MariaDB's installer.
mysql_install() {
    if is_mariadb; then
        # Relative paths, because this tool splits them at spaces.
        "$(mysql_tool mariadb-install-db mysql_install_db)" --defaults-file=./my.cnf \
            --basedir="$bin/.." --datadir=./data --skip-test-db --skip-name-resolve "$@"
    else
        "$(mysql_daemon)" --defaults-file="$dir/my.cnf" --initialize-insecure
    fi >>log 2>&1 || die_with_log "could not create the data directory"
}

mysql_launch() {
    # Only on the first start: a test may restart a server that it has made read-only.
    local setup=
    [ -f port ] || setup=--init-file=$dir/setup.sql
    mysql_run_daemon ${setup:+"$setup"} || return 1
    is_mariadb || mysql_warm_password_cache
}

mysql_run_daemon() {
    : >log
    "$(mysql_daemon)" --defaults-file="$dir/my.cnf" --port="$port" "$@" </dev/null >>log 2>&1 &
    local child=$!
    echo "$child" >launched
    wait_until mysql_is_ready_or_gone "$child" || kill -KILL "$child"
    is_running
}

mysql_is_ready_or_gone() {
    grep -q 'ready for connections' log || is_gone "$1"
}

# MySQL wants TLS or RSA for a user's first login after each start, unless that comes by its
# socket. After this one, a client with neither can log in.
mysql_warm_password_cache() {
    local client
    client=$(mysql_tool mysql mariadb) &&
        (cd data && MYSQL_PWD=$password "$client" --no-defaults --protocol=socket \
            --socket=socket --user=admin --execute='DO 1') >>log 2>&1 ||
        echo "scripts/server: no mysql client could log in, so the first login needs TLS or RSA" >&2
}

# Runs SQL on the server at $port, and prints rows with tabs between their columns.
mysql_sql() {
    local clients="mysql mariadb"
    [ ! -x "$bin/mariadbd" ] || clients="mariadb mysql"
    MYSQL_PWD=$password "$(mysql_tool $clients)" \
        --no-defaults --host=127.0.0.1 --port="$port" --user=admin --connect-timeout=5 \
        --batch --unbuffered --skip-column-names --execute="$1"
}

mysql_url() { echo "mysql://admin:$password@127.0.0.1:$1/test"; }

mysql_forget_crashed_process() { rm -f pid data/socket data/socket.lock; }
