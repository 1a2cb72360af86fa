#!/usr/bin/env bash
# The table of docs/results.md on a public NLI model: bench/results/mend.sh [overlap inverted negation simreg]
set -euo pipefail
data=../shared/data
runs=${RUNS:-runs/mend}
mend() {
    time python -m simreg mend cross-encoder/nli-MiniLM2-L6-H768 $data/mnli/train.jsonl \
        --eval $data/mnli/dev_matched.jsonl --eval hans=$data/hans/eval.jsonl "$@"
}
for row in ${@:-overlap inverted negation simreg}; do
    case $row in
    overlap) mend bias.kind=lexical-overlap -o "$runs/overlap" ;;
    inverted)
        mend bias.kind=lexical-overlap method.guide.data=$data/mnli/inverted.jsonl \
            -o "$runs/inverted" --reuse "$runs/overlap"
        ;;
    negation) mend --words nobody,no,never,nothing bias.field=hypothesis -o "$runs/negation" --reuse "$runs/overlap" ;;
    simreg)
        time deepspeed train.py "$runs/overlap/recipe.yaml" method.name=simreg method.weight=auto \
            output="$runs/simreg" --reuse "$runs/overlap"
        ;;
    esac
done
