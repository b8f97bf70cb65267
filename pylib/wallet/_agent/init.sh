#!/busybox sh
# The guest's first process: mounts, loads drivers, and runs the node agent until it ends.
set -e
trap 'echo "init: stopped with status $?"; /busybox poweroff -f' EXIT

/busybox mount -t devtmpfs dev /dev
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sys /sys
for module in /modules/*.ko; do
    case "$module" in *virtio_net.ko) options=$wallet_virtio_net ;; *) options= ;; esac
    /busybox insmod "$module" $options
done
/busybox mount -t ext4 -o ro /dev/vda /usr
for switch in /sys/devices/system/cpu/cpu*/online; do
    [ ! -e "$switch" ] || echo 1 >"$switch"
done

export PATH=/usr/bin:/usr/sbin HOME=/root LANG=C.UTF-8
mount -t configfs config /sys/kernel/config
mount -t tmpfs -o size=50% store /store
mkdir /dev/shm
mount -t tmpfs shm /dev/shm

# Every peer is QEMU, so larger buffers would gain nothing, and all fit in the kernel's own memory.
echo 4096 16384 262144 >/proc/sys/net/ipv4/tcp_wmem
echo 4096 131072 262144 >/proc/sys/net/ipv4/tcp_rmem
echo 16384 20480 24576 >/proc/sys/net/ipv4/tcp_mem
ulimit -n 16384

# QEMU's fixed address for its user network. Only the operator gives it a route out.
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
case "$wallet_network" in *public* | */*)
    ip route add default via 10.0.2.2
    echo "nameserver 10.0.2.3" >/etc/resolv.conf
esac
# Callers on other machines need an answer, which QEMU passes even if nothing else may leave.
case "$wallet_features" in *public*)
    ip route replace default via 10.0.2.2
esac

python3 -m wallet._agent >/dev/hvc0 2>&1
