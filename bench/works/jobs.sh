#!/usr/bin/env bash
# What a patrol does to a job: LAMMPS on every CPU, and a loop of fixed work on the patrol's own CPU.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

pairs=$((TINY ? 2 : 2 * ROUNDS + 2)) last_cpu=$(($(nproc) - 1))
without='No patrol' with='Cairn'

# beside SIDE JOB [FLAG]...: runs a job, with a patrol that has those flags or without.
beside() {
    local before after began
    [[ $1 == "$without" ]] || start patrol "$BIN/cairn" patrol --name bench "${@:3}"
    sleep "$(size 1.2 0.5)"
    [[ $1 == "$without" ]] || before=$(build/cpu "$pid")
    began=$EPOCHREALTIME
    "$2" "$1"
    [[ $1 != "$without" ]] || return 0
    after=$(build/cpu "$pid")
    [[ $2 != melt ]] || note "$1" "Patrol's share of one CPU, %" "($after - $before) / ($EPOCHREALTIME - $began) / 1e4"
    stop "$pid"
}

# compare JOB PAIRS [FLAG]...: the side that goes first takes turns.
compare() {
    local pair side order
    for ((pair = 0; pair < $2; pair++)); do
        order=("$without" "$with" "$without")
        for side in "${order[@]:pair % 2:2}"; do beside "$side" "$1" "${@:3}"; done
    done
}

melt() {
    local seconds
    mpirun --allow-run-as-root --use-hwthread-cpus -np "$(nproc)" lmp -log none -in "$dir/in.melt" >"$dir/lammps.log" 2>&1 </dev/null ||
        fail "LAMMPS failed"
    seconds=$(awk '/^Loop time of/ { print $4 }' "$dir/lammps.log")
    note "$1" 'LAMMPS, s' "$seconds"
    echo "$seconds" >>"$dir/melt $1"
}

noise() { taskset -c 0 build/noise "$turns" "$(size 10000 100)" >>"$dir/noise $1"; }

next_side
start_ranger --cpus "$last_cpu"
deploy "$(fill agent EVERY=1s FLUSH=0s)"
sed -E "s/^run\s.*/run $(size 6000 50)/" build/debian/usr/share/lammps/examples/melt/in.melt >"$dir/in.melt"
compare melt "$pairs"
turns=$(taskset -c 0 build/noise)
compare noise "$(size 3 1)" --cpus 0
check_delivery

# The interval is Student's, with the first terms of its series in 1 / (n - 1).
read -r slowdown margin < <(paste "$dir/melt $without" "$dir/melt $with" | awk '
    { slowdown = 100 * ($2 / $1 - 1); sum += slowdown; squares += slowdown ^ 2 }
    END { f = NR - 1; print sum / NR, (1.96 + 2.372 / f + 2.823 / f ^ 2 + 2.556 / f ^ 3) * sqrt((squares - sum ^ 2 / NR) / f / NR) }')
table "LAMMPS melt on $(nproc) ranks, $pairs runs of each side"
figure 'Slowdown, %' "$slowdown"
figure 'Its 95% confidence interval, plus or minus' "$margin"
figure "Patrol's share of one CPU, %" "$(median "$with" "Patrol's share of one CPU, %")" 'at most' 0.1
chart jobs 'LAMMPS, s'

rm "$scratch/figures"
for side in "$without" "$with"; do
    sort -n "$dir/noise $side" | awk -v side="$side" '{ taken[NR] = $1 } END {
        bins = split("0 50 100 200 400 800 1600", from)
        for (step = 1; step <= NR; step++) {
            for (bin = bins; bin > 1 && taken[step] - taken[int(NR / 2)] < 1000 * from[bin]; bin--);
            steps[bin]++
        }
        for (bin = 1; bin <= bins; bin++)
            printf "%s\t%s\t%d\n", bin == 1 ? "Under " from[2] : from[bin] (bin < bins ? " to " from[bin + 1] : " and over"), side, steps[bin]
    }' >>"$scratch/figures"
done
table 'Steps of 1 ms, by the µs that they took over the median' | sed 's/^| Side |/| µs over |/'
