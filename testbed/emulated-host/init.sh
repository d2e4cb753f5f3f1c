#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of the emulated host. If it fails, the kernel panics and QEMU exits with no status written.
set -eu
/bin/busybox mkdir -p /proc /sys /dev /machine /disk /host /control
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000$3" "$1" "$2"; }

# The root is the real machine's, read-only, under a layer that is thrown away.
share machine /machine ,ro,cache=loose
share control /control ""
mount -t ext4 -o noatime,noinit_itable /dev/vda /disk
mkdir /disk/changes /disk/overlay
mkdir -m 1777 /disk/scratch
mount -t overlay -o lowerdir=/machine,upperdir=/disk/changes,workdir=/disk/overlay overlay /host
mkdir -p /host/.scratch /host/.out /dev/shm /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
for folder in proc sys dev; do mount -o rbind "/$folder" "/host/$folder"; done
mount -o bind /disk/scratch /host/.scratch
share out /host/.out ""

hostname localhost
ip link set lo up
nameserver=127.0.0.1
if [ -e /sys/class/net/eth0 ]; then
  # The fixed addresses of QEMU's user-mode network.
  ip address add 10.0.2.15/24 dev eth0
  ip link set eth0 up
  ip route add default via 10.0.2.2
  nameserver=10.0.2.3
fi
rm -f /host/etc/resolv.conf
echo "nameserver $nameserver" >/host/etc/resolv.conf

# The command gets pipes, as it would anywhere else: a port can be opened only once.
mkfifo /stdout /stderr
cat /stdout >/dev/vport0p1 &
cat /stderr >/dev/vport0p2 &
# What comes in here only causes interrupts.
cat /dev/vport0p3 >/dev/null &
cp /control/job /host/.scratch/job
status=0
# shellcheck disable=SC3045
ulimit -n 65536
chroot /host /bin/sh /.scratch/job </dev/null >/stdout 2>/stderr || status=$?

# Let the output drain, but do not wait long for a daemon that holds a pipe open.
(sleep 3 && echo "$status" >/control/status && poweroff -nf) &
wait %1 %2 || true
echo "$status" >/control/status
poweroff -nf
