#!/usr/bin/env bash
# Makes a BUILD_IMAGE without a registry, from Debian's packages and this machine's Go. Run it as root.
# Usage: debootstrap.sh IMAGE [MIRROR]
set -euo pipefail
image=$1
shift
container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")

debootstrap --variant=minbase --include=ca-certificates bookworm "$root" "$@"
rm "$root"/var/cache/apt/archives/*.deb
cp -R "$(go env GOROOT)" "$root/usr/local/go"

# The build reaches the package mirrors as this machine does. None of this goes into the final image.
cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$root/etc/ssl/build.crt"
buildah config --env PATH=/usr/local/go/bin:/usr/sbin:/usr/bin --env SSL_CERT_FILE=/etc/ssl/build.crt --env PIP_CERT=/etc/ssl/build.crt \
	--env "GOPROXY=$(go env GOPROXY)" ${PIP_INDEX_URL:+--env "PIP_INDEX_URL=$PIP_INDEX_URL"} "$container"
buildah commit --quiet "$container" "$image"
