#!/usr/bin/env bash
# The CPU time for inputs of each kind near their limit, beside that for a tenth of the size.
# shellcheck source-path=SCRIPTDIR/..
source lib/figures.sh

# each COUNT FORMAT: prints the format so often, with the number for each %d in it.
each() { awk -v count="$1" -v format="$2" 'BEGIN { for (n = 1; n <= count; n++) printf format, n, n, n - 1 }'; }
run_on_table() {
    printf "spies.s0 = { kind = 'file', path = 'input', keys = ['k'] }\n%s\nstones.out = { kind = 'file', from = 'x', path = '/dev/null' }\n" "$1" >graph
    words=(run graph --dir .)
}

# Each writes `input`, and sets the words of the command that reads it.
stones() { { echo "spies.s0.kind = 'load'"; each "$1" "stones.s%d = { kind = 'filter', where = 'load1 > %d', from = 's%d' }\n"; } >input; words=(check input); }
hosts() { echo "spies.load.on = '$(each "$1" 'n%dx,')n'" >input; words=(check input); }
terms() { printf "[spies.load]\n[stones.a]\nkind = 'filter'\nfrom = 'load'\nwhere = '%s1 > 0'\n" "$(each "$1" 'load1 + ')" >input; words=(check input); }
rows() { { echo a,b; each "$1" '%d,x%d\n'; } >input; words=(sample file --json --set path=input); }
columns() { { each "$1" 'f%d,'; echo; for _ in {1..50}; do each "$1" '%d,'; echo; done; } >input; words=(sample file --json --set path=input); }
members() { for _ in {1..50}; do echo "{$(each "$1" '"f%d": %d, ')\"last\": 0}"; done >input; words=(sample file --json --set path=input); }
keys() { { echo time,k,v; each "$1" '1,%d,%d\n'; each "$1" '2,%d,%d\n'; } >input; run_on_table "stones.x = { kind = 'rate', from = 's0', fields = ['v'] }"; }
groups() { { echo time,k,v; each "$1" '1,%d,%d\n'; } >input; run_on_table "stones.x = { kind = 'window', from = 's0', size = '1s', set.m = 'mean(v)' }"; }
switches() { each "$1" 'SwitchName=s%d Nodes=n%d-[1-32]\n' >input; words=(fabric show input); }

cases=(stones:1000 hosts:100000 terms:8000 rows:1000000 columns:8000 members:8000 keys:1000000 groups:200000 switches:20000)
TIMEFORMAT='%3U + %3S'
for entry in "${cases[@]}"; do
    for tenths in 1 10; do
        next_side
        pushd "$dir" >/dev/null
        count=$((${entry#*:} * tenths / $(size 10 1000)))
        "${entry%:*}" "$count"
        used=$({ time for ((round = 0; round < ROUNDS; round++)); do cairn "${words[@]}" >/dev/null 2>run.log || exit; done; } 2>&1) ||
            fail "$count ${entry%:*} are refused"
        popd >/dev/null
        note "${entry%:*}, $tenths tenths" 'CPU ms' "1000 * ($used) / $ROUNDS" Count "$count"
    done
done
table 'Inputs of two sizes'
for entry in "${cases[@]}"; do ratio "${entry%:*}, 10 tenths" "${entry%:*}, 1 tenths" 'CPU ms' 'at most' 15; done
