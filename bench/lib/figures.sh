# shellcheck shell=bash source-path=SCRIPTDIR/..
# Keeps a work's measurements, and prints them as Markdown.
source lib/cluster.sh

calc() {
    awk "BEGIN { printf \"%.9g\", $1 }" | grep -xE -- '-?[0-9.]+(e[-+][0-9]+)?' || fail "\`$1\` is not a number"
}

# note SIDE MEASURE SUM [MEASURE SUM]...: keeps one round's figures, each given as arithmetic.
note() {
    local side=$1 value
    while shift && (($#)); do
        value=$(calc "$2")
        printf '%s\t%s\t%s\n' "$side" "$1" "$value" >>"$scratch/figures"
        shift
    done
}

figures() { awk -F '\t' -f lib/figures.awk "$@" "$scratch/figures"; }

# median SIDE MEASURE
median() { figures -v show=median -v side="$1" -v measure="$2"; }

# table TITLE: prints the medians, and the range of the first measure.
table() {
    printf '\n%s\n\n' "$1"
    figures -v show=table
    heading=$'\n| Figure | | Target |\n|---|--:|---|\n'
}

# figure LABEL SUM ["at least"|"at most" LIMIT]: prints a line under the table.
figure() {
    local value
    value=$(calc "$2")
    printf '%s' "$heading"
    heading=''
    awk -v label="$1" -v value="$value" -v bound="${3-}" -v limit="${4-}" 'BEGIN {
        met = bound == "at least" ? value >= limit : value <= limit
        printf "| %s | %.3g | %s |\n", label, value, bound == "" ? "none" : bound " " limit (met ? ": met" : ": MISSED")
    }'
}

# ratio SIDE OTHER MEASURE [BOUND LIMIT]
ratio() { figure "$3: $1 to $2" "$(median "$1" "$3") / $(median "$2" "$3")" "${@:4}"; }

# chart NAME MEASURE: draws a bar for each side, if charts are wanted.
chart() { [[ -z $CHARTS ]] || figures -v show=chart -v measure="$2" >"$CHARTS/$1.svg"; }
