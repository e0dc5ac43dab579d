#!/usr/bin/env bash
# A patrol's cost against the size of its host. The trees are simulated: they repeat lines of this host's /proc.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

window=$(size 15 1) cpu='CPU µs a round'

# plant DIR CPUS INTERFACES PROCESSES
plant() {
    mkdir -p "$1/proc/net"
    (cd "$1/proc" && seq "$4" | xargs mkdir)
    awk -v n="$2" '$1 == "cpu0" { for (i = 0; i < n; i++) { $1 = "cpu" i; print } } $1 !~ /^cpu[0-9]/' /proc/stat >"$1/proc/stat"
    awk -v n="$3" 'NR <= 2; NR == 3 { for (i = 0; i < n; i++) { $1 = "eth" i ":"; print } }' /proc/net/dev >"$1/proc/net/dev"
    awk -v n="$4" -v proc="$1/proc/" '{ for ($1 = 1; $1 <= n; $1++) { $24 = $1; print >(file = proc $1 "/stat"); close(file) } }' "/proc/$$/stat"
}

sides=()
for part in 16 4 1; do
    next_side
    cpus=$((256 / part)) interfaces=$((100 / part)) processes=$(($(size 5000 50) / part))
    sides+=("Cairn, $cpus / $interfaces / $processes")
    plant "$dir/tree" "$cpus" "$interfaces" "$processes"
    start_ranger
    deploy "$(fill tree ROOT="$dir/tree")"
    start patrol "$BIN/cairn" patrol --name bench --allow-read "$dir/tree"
    at_phase "$(size 3 2)" 0.7
    before=$(build/cpu "$pid")
    at_phase "$window" 0.7
    after=$(build/cpu "$pid")
    note "${sides[-1]}" "$cpu" "($after - $before) / $window" 'RSS MiB' "$(mebibytes "$pid" VmRSS)"
    stop "$pid"
    check_delivery
    seen=$(ask_store 'SELECT (SELECT count(DISTINCT cpu) FROM cores) a, (SELECT count(DISTINCT interface) FROM net) b,
        (SELECT count(DISTINCT pid) FROM procs WHERE pid > '$((processes - 3))') c')
    [[ $seen == "$cpus $interfaces 3" ]] || fail "the store has CPUs, interfaces and the three largest processes: $seen"
done
table 'A patrol on a simulated host with so many CPUs / interfaces / processes'
ratio "${sides[1]}" "${sides[0]}" "$cpu" 'at most' 4
ratio "${sides[2]}" "${sides[1]}" "$cpu" 'at most' 4
chart tree "$cpu"
