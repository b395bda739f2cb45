#!/usr/bin/env bash
# Copies from this Debian system the least that penstock, NVIDIA's driver and cuBLASLt need to run.
# Usage: glibc.sh FOLDER
set -euo pipefail
root=$1
mkdir -p "$root"/{usr/lib,usr/lib64,usr/bin,etc/ld.so.conf.d,var/lib/dpkg/status.d}
mkdir -m 1777 "$root/tmp"
ln -s usr/lib usr/lib64 usr/bin "$root"

for package in libc6 libgcc-s1; do
	dpkg --listfiles "$package" | grep -E '\.so(\.|$)' | grep -vE '/gconv/|\.d$' | xargs cp --no-dereference --parents --target-directory "$root"
	# Vulnerability scanners look here.
	dpkg --status "$package" >"$root/var/lib/dpkg/status.d/$package"
done
# NVIDIA's container toolkit reads debian_version to choose where the driver's libraries go.
cp --dereference --parents /etc/{debian_version,os-release,ld.so.conf,ssl/certs/ca-certificates.crt} \
	/usr/share/doc/{libc6,libgcc-s1,ca-certificates}/copyright "$root"

printf '%s\n' 'root:x:0:0::/:/sbin/nologin' 'penstock:x:65532:65532::/tmp:/sbin/nologin' >"$root/etc/passwd"
printf '%s\n' 'root:x:0:' 'penstock:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
