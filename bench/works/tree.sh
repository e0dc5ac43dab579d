#!/usr/bin/env bash
# A patrol's cost against the size of its host, on a captured /proc and on a quarter and a sixteenth of it.
# TREE names a tree that bench/capture made on a large host. Without it, one is captured here.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

window=$(size 10 1) cpu='CPU µs a round'

# capture DIR CPUS INTERFACES PROCESSES: the interfaces and processes are real, in namespaces that end with the capture.
# CPUs cannot be made, so the lines of this host's are repeated.
capture() {
    # shellcheck disable=SC2016
    unshare --net --pid --fork --mount-proc bash -ec '
        for ((i = 0; i < $2 / 2; i++)); do echo "link add a$i type veth peer name b$i"; done | ip -batch -
        for ((i = 0; i < $3; i++)); do sleep 600 & done
        ./capture "$1"' bash "$1" "$3" "$4"
    awk -v n="$2" '$1 ~ /^cpu[0-9]/ { line[real++] = $0; next }
        real && !done { for (done = 1; made < n; made++) { split(line[made % real], word); rest = substr(line[made % real], length(word[1]) + 1); print "cpu" made + 0 rest } }
        { print }' /proc/stat >"$1/proc/stat"
}

# cut_down DIR CPUS INTERFACES PROCESSES
cut_down() {
    mkdir -p "$1/proc/net"
    awk -v n="$2" '$1 !~ /^cpu[0-9]/ || seen++ < n' "$whole/proc/stat" >"$1/proc/stat"
    head -n $((2 + $3)) "$whole/proc/net/dev" >"$1/proc/net/dev"
    cp -r "${all[@]:0:$4}" "$1/proc"
}

whole=${TREE:-$scratch/whole}
[[ -n ${TREE-} ]] || capture "$whole" 256 100 "$(size 5000 50)"
[[ $whole == /* && -f $whole/proc/stat ]] || fail "TREE must be the full path of what bench/capture made"
all=("$whole"/proc/[0-9]*) all_cpus=$(grep -c '^cpu[0-9]' "$whole/proc/stat") all_interfaces=$(grep -c : "$whole/proc/net/dev")

declare -A sides
# shellcheck disable=SC2153
for part in $(for ((round = 1; round <= ROUNDS; round++)); do echo 16 4 1; done); do
    next_side
    cpus=$(((all_cpus + part - 1) / part)) interfaces=$(((all_interfaces + part - 1) / part))
    processes=$(((${#all[@]} + part - 1) / part))
    sides[$part]="Cairn, $cpus / $interfaces / $processes"
    cut_down "$dir/tree" "$cpus" "$interfaces" "$processes"
    start_ranger
    deploy "$(fill tree ROOT="$dir/tree")"
    start patrol "$BIN/cairn" patrol --name bench --allow-read "$dir/tree"
    at_phase "$(size 3 2)" 0.7
    before=$(build/cpu "$pid")
    at_phase "$window" 0.7
    after=$(build/cpu "$pid")
    note "${sides[$part]}" "$cpu" "($after - $before) / $window" 'RSS MiB' "$(mebibytes "$pid" VmRSS)"
    stop "$pid"
    check_delivery
    # After the name come the state and, as the 22nd word, the resident pages.
    largest=$(cat "$dir"/tree/proc/[0-9]*/stat | awk -v page="$(getconf PAGESIZE)" '{ sub(/.*\) /, "") }
        $22 > most { most = $22 } END { printf "%.0f", most * page }')
    seen=$(ask_store 'SELECT (SELECT count(DISTINCT cpu) FROM cores) a, (SELECT count(DISTINCT interface) FROM net) b,
        (SELECT max(resident) FROM procs) c')
    [[ $seen == "$cpus $interfaces $largest" ]] || fail "the store has CPUs, interfaces and the largest process: $seen"
done
table 'A patrol on a captured host with so many CPUs / interfaces / processes'
ratio "${sides[4]}" "${sides[16]}" "$cpu" 'at most' 4
ratio "${sides[1]}" "${sides[4]}" "$cpu" 'at most' 4
chart tree "$cpu"
