#!/usr/bin/env bash
# Runs a command in a virtual machine in which the hosts of hosts.py share their folders by real NFS.
#
#   tests/cluster/nfs.sh 4.2 .tools/bin/python -m pytest tests/cluster
#   tests/cluster/nfs.sh 3 .tools/bin/python tests/cluster/hosts.py nfsstat --mounts
#
# The virtual machine is User-Mode Linux, so the real machine's kernel needs neither NFS nor virtualisation.
# The virtual machine has one core, sees the real machine's files, and has no network outside itself.
set -euo pipefail
export GPUWRITE_NFS=$1 PATH=$PATH:/usr/sbin:/sbin
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The files of this machine cannot be exported from the virtual one, so the server gets a disk.
truncate --size 8G "$work/disk"
mkfs.ext4 -q "$work/disk"
mkdir "$work/mounted" "$work/lib"
ln -s /usr/lib/uml/modules "$work/lib/modules"

cat >"$work/init" <<END
#!/bin/bash
$(export -p)
export TMPDIR=$work/mounted
(
    set -e
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /run
    mkdir -p /dev/shm /dev/pts
    mount -t tmpfs tmpfs /dev/shm
    mount -t devpts devpts /dev/pts
    ln -s /proc/self/fd /dev/fd
    ip link set lo up
    modprobe --dirname $work --all veth bridge nfsd nfsv3 nfsv4
    mount /dev/ubda $work/mounted
    cd ${PWD@Q}
    ${*@Q}
) </dev/null >$work/output 2>&1
echo \$? >$work/status
# A sync of everything could wait for a mount whose server has stopped.
sync $work/output $work/status
echo o >/proc/sysrq-trigger
sleep 60
END
chmod +x "$work/init"

touch "$work/output"
# At its end the kernel signals its whole process group, so it gets a session of its own.
TMPDIR=/dev/shm setsid --wait linux.uml mem=3G rootfstype=hostfs rw ubd0="$work/disk" root=/dev/root \
    init="$work/init" uml_dir="$work" con=null con0=null,fd:1 </dev/null >"$work/console" 2>&1 &
machine=$!
trap 'kill $machine; wait' INT TERM
tail --lines=+1 --follow --pid=$machine "$work/output" &
wait
if [ ! -s "$work/status" ]; then
    tail --lines=40 "$work/console" >&2
    echo "The virtual machine ended before the command did." >&2
    exit 1
fi
exit "$(<"$work/status")"
