#!/usr/bin/env bash
# Types the `sh` blocks of one page of the manual, in order, and fails at the first command that does.
#
#   manual.sh CAIRN PAGE
#
# manual.rs starts it as the first process of new namespaces, so it has only loopback, its own mounts, and leaves no process.
# shellcheck disable=SC2317
set -euo pipefail
((BASHPID == 1)) || { echo "manual.sh: this needs namespaces of its own" >&2; exit 2; }
program=$1 page=$2 checkout=$PWD name=$(basename "$2" .md)

# Lines that are not typed, and why.
left_out=(
    '^(tests/run|cargo test|CAIRN_SEEDS?=|bench/run)' # CI itself
    '^examples/zoom-demo'                             # tests/cluster/demo.rs
    '^nats stream'                                    # another product's client
    '--prometheus http'                               # tests/history/plots.rs, on real servers
    '^cairn sample nvml'                              # tests/cluster/nvidia.rs, on a stand-in driver
)

export PATH=$PATH:/usr/sbin:/sbin OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
unset CAIRN_LOG CAIRN_SOCKET CAIRN_RANGER CAIRN_DIR
ip link set lo up
HOME=$(mktemp -d)
trap 'status=$?; ((status == 0)) || tail -n 5 "$HOME"/*.log; rm -rf "$HOME"' EXIT
cd "$HOME"
mkdir bin && ln -s "$program" bin/cairn && ln -s "$checkout"/{graphs,examples} .
PATH=$HOME/bin:$PATH
echo '127.0.0.1 localhost head01' >hosts && mount --bind hosts /etc/hosts

await() {
    local until=$((SECONDS + ${PATIENCE:-60}))
    until "$@" >await.log 2>&1; do ((SECONDS < until)) && sleep 0.1 || return 1; done
}

# daemon READY COMMAND...: a person would use another terminal.
daemon() {
    local log=$HOME/$BASHPID.$RANDOM.log
    "${@:2}" >"$log" 2>&1 &
    await grep -q "$1" "$log"
}

# What runs until it is stopped gets a moment, and then Ctrl-C.
briefly() { timeout --preserve-status -s INT 2 "$@"; }

cairn() {
    case $* in
        ranger*) daemon 'listening on' "$program" "$@" ;;
        'patrol --name agg1 --ranger'*) daemon joined "$program" "${@/agg1/agg2}" --listen 7464 ;;
        patrol*) daemon 'joined\|will keep trying' "$program" "$@" ;;
        run | 'fabric view'*) daemon token= "$program" "$@" ;;
        load*) "$program" "${@/2000/3}" --for 1s ;;
        tap*) briefly "$program" "$@" ;;
        *) "$program" "$@" ;;
    esac
}

cargo() {
    if [[ $2 == --example ]]; then
        briefly "${program%/*}/examples/$3" "${@:5}" || [[ $3 == subscribe && $? == 130 ]]
    else
        while [[ $1 != -- ]]; do shift; done
        cairn "${@:2}"
    fi
}

stand_in() { printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"; }
patrols() { for host; do cairn patrol --name "$host" --socket "$HOME/$host.socket"; done; }
has_rows() { [[ $("$program" query --csv "SELECT count(*) > 0 FROM $1") == *1 ]]; }

# cluster TEXT HOST...: runs graphs/history.toml, but quicker, and more of a graph.
cluster() {
    export CAIRN_DIR=$HOME/state CAIRN_RANGER=127.0.0.1
    cairn init >init.log
    cairn ranger --allow-read "$HOME"
    patrols "${@:2}"
    { sed 's/^every = "10s"/every = "200ms"/' graphs/history.toml; echo "$1"; } >graph.toml
    cairn deploy graph.toml >deploy.log
    await has_rows cpu_use
}

# The first graph that a page shows.
graph_of() { awk '/^```toml/ && !seen++ { on = 1; next } /^```/ { on = 0 } on' "$checkout/docs/$1.md"; }
zoom() { printf '[zooms.%s]\nenable = { cpu = "100ms" }\nlasts = "1m"\n' "$1"; }
past() { printf '[spies.past]\nkind = "file"\non = "ranger"\npath = "past.csv"\n'; }

stand_in solver 'head -c 1000 /dev/zero >data; echo "{\"step\": 1}"'
stand_in bin/srun 'exec "$@"'
edits=(-e 's/ &$//; s|/backups|backups|; s|/var/lib/cairn|spare|; s|/tmp/cairn|state|; s|/run/cairn/||; s|/data/csv|.|; s|=DIR|=state|; s|-n 64|-n 2|')
case $name in
    README)
        edits+=(-e 's/^cairn patrol/patrols cn01 cn02; : /; s/^cairn doctor/await has_rows load; &/')
        ;;
    cluster)
        edits+=(-e 's/--name cn0001 --ranger/--name cn0003 --ranger/; s/ --for 5m / /; s/--listen 7462 //')
        edits+=(-e 's/^cairn spy list/graph_with_more; &/; s/^cairn silence start/gone cn0007 cn0009; &/')
        graph_with_more() { printf '[spies.procs]\n[spies.net]\n' | cat graphs/cluster.toml - | cairn deploy -; }
        gone() { for host; do cairn patrol --name "$host" && kill $! && wait $!; done; }
        ;;
    applications)
        export CAIRN_SOCKET=$HOME/cn01.socket
        cluster "$(graph_of applications | sed 's/history/kept/')" cn01
        printf '1 templated_functions_MULTI_TIME\n# Name Calls Subrs Excl Incl ProfileCalls #\n"main" 1 0 5 5 0 GROUP="G"\n0 aggregates\n' >profile.0.0.0
        ;;
    export)
        printf '[spies.load]\n[stones.overloaded]\nkind = "alert"\nfrom = "load"\nwhen = "load1 >= 0"\n' >new-rules.toml
        cluster $'[nodes]\ncompute = "cn01"' cn01
        ;;
    plots)
        ip link add eth0 type veth peer name eth1
        edits+=(-e "s/--from '2026[^']*' --to '2026[^']*'/--from 1h/")
        cluster '' cn01
        sleep 1
        ;;
    history | operating | security | web) cluster '' cn01 ;;
    zooms) cluster "$(zoom surge)" cn01 ;;
    files) printf 'host,temp\ncn1,85\n' >readings.csv ;;
    spies)
        mkdir -p class/infiniband/mlx5_0/ports/1/counters && echo 4 >class/infiniband/mlx5_0/ports/1/counters/port_xmit_data
        mount --bind class /sys/class
        ;;
    fabrics)
        edits+=(-e 's/--dragonfly 9/--dragonfly 2/')
        echo 's d DELTA 1 x 1 1' >function_store.conf
        printf '#Time,Time_usec,ProducerName,component_id,x\n1.0,0,n1,1,1\n2.0,0,n1,1,3\n' >s
        printf 'target,x\ns1,1\n' >past.csv
        cluster "$(past; printf '[stones.congestion]\nkind = "episodes"\nfrom = "past"\nfield = "x"\nabove = 0\n[stones.kept]\nkind = "store"\nfrom = "congestion"')" cn01
        await has_rows congestion
        ;;
    jobs)
        export CAIRN_DIR=$HOME/state CAIRN_RANGER=127.0.0.1 CAIRN_SOCKET=$HOME/socket ID=4711
        cairn init >init.log && cairn ranger && printf 'all:\n\ttrue\n' >Makefile
        edits+=(-e 's/^cairn job report/await has_rows job_totals; &/; s/--nodes [^ ]*/--nodes cn01/; s/^cairn patrol/& --name cn01/; s/^cairn zoom/cairn job begin 4712 --uid 0; await &/; /zoom/s/4711/4712/')
        ;;
    tracing)
        export CAIRN_DIR=$HOME/state CAIRN_RANGER=127.0.0.1 CAIRN_SOCKET=$HOME/cn07.socket SLURM_JOB_ID=4711
        cairn init >init.log && cairn ranger && patrols cn07 && cairn deploy graphs/jobs.toml >deploy.log
        cairn job begin 4711 --uid 0
        echo 'int main(void) { return 0; }' | cc -c -xc - -o solver.o
        edits+=(-e 's/^cairn trace run/rm -rf traces; &/; s/^cairn zoom/await &/')
        ;;
esac
[[ $name != web ]] || curl() { command timeout 2 curl --fail --noproxy '*' "$@" || [[ $? == 124 && $* == *subscribe* ]]; }

awk '/^```sh$/ { on = 1; next } /^```/ { on = 0 } on' "$checkout/$page" | grep -vE "$(IFS='|'; echo "${left_out[*]}")" |
    sed "${edits[@]}" >typed || [[ ! -s typed ]]
trap 'echo "manual.sh: $page: this has failed: $BASH_COMMAND" >&2' ERR
# shellcheck source=/dev/null
source ./typed
