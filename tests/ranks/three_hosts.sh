#!/usr/bin/env bash
# Run jobs across three hosts, made as network namespaces that talk over TCP, and compare them
# with one process. Needs root, iproute2 and `make test`'s environment. Run it from the checkout.
set -euo pipefail
bin=$PWD/.venv/bin work=$(mktemp -d) hosts=(covey1 covey2 covey3)
trap 'for host in covey0 "${hosts[@]}"; do ip netns del "$host" 2>/dev/null; done; rm -rf "$work"' EXIT

# A fourth namespace is the switch, so this machine's own network is never touched.
ip netns add covey0
ip -n covey0 link add switch up type bridge
for host in "${hosts[@]}"; do
  ip netns add "$host"
  ip -n covey0 link add "$host" up master switch type veth peer name eth0 netns "$host"
  ip -n "$host" addr add "10.77.0.${host#covey}/24" dev eth0
  ip -n "$host" link set eth0 up
  ip -n "$host" link set lo up
done

# This replaces ssh. Each host gets a name and shared memory of its own.
cat >"$work/enter" <<'END'
#!/usr/bin/env bash
[ "$1" = -x ] && shift
host=covey${1##*.}
shift
exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname $host; mount -t tmpfs none /dev/shm; $*"
END
chmod +x "$work/enter"

run_across_hosts() {
  ip netns exec covey1 env UCX_TLS=tcp,self UCX_NET_DEVICES=eth0 \
    "$bin/mpiexec" -launcher ssh -launcher-exec "$work/enter" -iface eth0 -localhost 10.77.0.1 \
    -hosts 10.77.0.1,10.77.0.2,10.77.0.3 -n 3 "$@" </dev/null
}
count_received_bytes() { ip netns exec covey3 cat /sys/class/net/eth0/statistics/rx_bytes; }

mkdir "$work/one" "$work/three"
"$bin/python" tests/ranks/every_method.py "$work/one"
before=$(count_received_bytes)
run_across_hosts "$bin/python" "$PWD/tests/ranks/every_method.py" "$work/three"
run_across_hosts "$bin/covey" cluster buckshot "$work/three/c400" -k 4 --threads 1
"$bin/python" - "$work" $(($(count_received_bytes) - before)) <<'END'
import pickle, sys
from numpy.testing import assert_equal

expected, *actual = (pickle.load(open(f"{sys.argv[1]}/{name}.pickle", "rb")) for name in ("one/0", "three/0", "three/2"))
assert_equal(actual, [expected] * 2)
assert int(sys.argv[2]) > 10**6, "the ranks did not talk over the network"
print(f"{len(expected)} results agree. The third host received {int(sys.argv[2]):,} bytes over TCP.")
END
