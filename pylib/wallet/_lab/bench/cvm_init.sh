#!/busybox sh
# All that the cvm baseline does before Python: load its few drivers and mount its root.
set -e
/busybox mount -t proc proc /proc
read -r uptime _ </proc/uptime
/busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do
    /busybox insmod "$module"
done
/busybox mount -t ext4 -o ro /dev/vda /root
/busybox mount -t devtmpfs dev /root/dev
exec <>/dev/ttyS2
/busybox stty raw -echo
main="import gc; gc.disable(); import baseline; baseline.cvm()"
exec /busybox chroot /root /usr/local/bin/python3 -Xutf8 -c "$main" "$uptime"
