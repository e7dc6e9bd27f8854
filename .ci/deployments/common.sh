# The store and the helper functions of the deployment checks.

trap 'tail -n 20 ./*.log ./*.out' ERR
set -o errtrace

python -c 'import dmca; dmca.datasets.planted((100_000, 10_000), 8, networks=["row"], degree=15).build("data.zarr")'

wait_until() {
    local deadline=$((SECONDS + 600))
    until "$@"; do
        ((SECONDS < deadline))
        sleep 0.2
    done
}

assert_same_tables() {
    for table in "$1"/*.tsv; do
        cmp "$table" "$2/${table##*/}"
    done
    echo "$2 holds the same tables as $1."
}
