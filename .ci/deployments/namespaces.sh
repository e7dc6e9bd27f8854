# Two workers, each a host of its own on a bridge that exists only in this script's namespace.
source "$CHECKOUT/.ci/deployments/common.sh"

mount -t tmpfs tmpfs /run # where ip keeps the names of namespaces
ip link add bridge0 type bridge
ip address add 10.213.0.1/24 dev bridge0
ip link set bridge0 up
quiet=(--no-dashboard --dashboard-address 127.0.0.1:0)
dask scheduler --host 10.213.0.1 --scheduler-file scheduler.json "${quiet[@]}" &>scheduler.log &
wait_until test -s scheduler.json

for number in 2 3; do
    host=host$number
    ip netns add "$host"
    ip link add "$host" type veth peer name eth0 netns "$host"
    ip link set "$host" master bridge0 up
    ip -n "$host" address add "10.213.0.$number/24" dev eth0
    ip -n "$host" link set eth0 up
    ip -n "$host" link set lo up
    ip netns exec "$host" dask worker --scheduler-file scheduler.json --host "10.213.0.$number" \
        --nthreads 1 --memory-limit 2GB "${quiet[@]}" &>"$host.log" &
    wait_until grep -q "Registered to" "$host.log"
done

for method in mca fnmtf; do
    fit=(dmca fit data.zarr -k 8 --method "$method" --quiet)
    "${fit[@]}" --out "threads-$method"
    "${fit[@]}" --out "hosts-$method" --scheduler scheduler.json
    assert_same_tables "threads-$method" "hosts-$method"
done

python - <<'END'
from distributed import Client

with Client(scheduler_file="scheduler.json") as client:
    task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
print("Tasks by worker:", task_counts)
assert len(task_counts) == 2 and min(task_counts.values()) > 10
END
