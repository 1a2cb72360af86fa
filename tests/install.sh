#!/usr/bin/env bash
# Installs the committed tree outside the checkout, as a wheel and then from a git URL, and runs the demo
# and the notebook on each. It takes several minutes, so it is not part of `make test`.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" source
python3 -m venv env
install() { env/bin/pip install --quiet --constraint source/constraints.txt "$@"; }
install torch
env/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./source
wheel=$(echo wheels/*.whl)

echo "The loss alone:"
install "$wheel"
env/bin/python -c 'import simreg, torch; z = torch.randn(9, 4); assert simreg.coscor(z, 2 * z) > 0.999'

for requirement in "$wheel[train]" "simreg[train] @ git+file://localhost$checkout"; do
    echo "The trainer, from $requirement:"
    env/bin/pip uninstall --quiet --yes simreg
    install "$requirement"
    rm -rf runs
    env/bin/simreg train demo
    test -s runs/demo/model/model.safetensors
    test -s runs/demo/report.html
    install nbclient ipykernel
    cp source/examples/from_a_dataframe.ipynb .
    PATH=$PWD/env/bin:$PATH jupyter execute from_a_dataframe.ipynb
    test -s runs/reviews/verdict.json
done
echo "Both installs work."
