# Prints two Markdown tables. The first input has a line for each measurement: side/rows, records, records/s and CPU ns
# a record. The second has a line for each ratio: two sides, and perhaps a target.

# Sorts one side's values into `sorted`.
function median(values, side,    n, i, j) {
    n = rounds[side]
    for (i = 1; i <= n; i++) {
        for (j = i; j > 1 && sorted[j - 1] > values[side, i]; j--) sorted[j] = sorted[j - 1]
        sorted[j] = values[side, i]
    }
    return (sorted[int((n + 1) / 2)] + sorted[int(n / 2) + 1]) / 2
}

function label(side,    parts) {
    split(side, parts, "/")
    return parts[1] ", " parts[2] " a call"
}

NR == FNR {
    if (!rounds[$1]++) sides[++count] = $1
    records[$1] = $2
    rate[$1, rounds[$1]] = $3 / 1e6
    cpu[$1, rounds[$1]] = $4 + 0
    next
}

FNR == 1 {
    print "| Side | Records a round | M records/s, median | Slowest to fastest | CPU ns a record |\n|---|--:|--:|--:|--:|"
    for (i = 1; i <= count; i++) {
        side = sides[i]
        cost = median(cpu, side)
        middle = median(rate, side)
        printf "| %s | %d | %.3g | %.3g to %.3g | %.0f |\n", label(side), records[side], middle, sorted[1],
            sorted[rounds[side]], cost
    }
    print "\n| Side | Against | Ratio of medians | Target |\n|---|---|--:|---|"
}

{
    ratio = median(rate, $1) / median(rate, $2)
    printf "| %s | %s | %.3g | %s |\n", label($1), label($2), ratio,
        (NF < 3 ? "none" : $3 (ratio >= $3 ? ": met" : ": MISSED"))
}
