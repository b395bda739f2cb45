#!/usr/bin/env bash
# Builds the GPU bundle, and prints its path. Run it in the repository's root, as make gpu-bundle does.
# Usage: pack.sh VERSION FOLDER GO_BUILD_FLAGS...
set -euo pipefail
version=$1 folder=$2
shift 2
limit_mib=40

name=penstock-gpu-bundle-$version-$(go env GOOS)-$(go env GOARCH)
archive=$folder/$name.tar.xz
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/$name
mkdir -p "$root/bin" "$folder"

flags=("$@" -ldflags "-s -w -X main.version=$version" -o "$root/bin/")
go build "${flags[@]}" ./cmd/penstock ./bench/gpu
go test -c "${flags[@]}" ./kernels/cuda ./internal/model ./internal/engine
# The tests find testdata beside go.mod.
cp -R go.mod testdata LICENSE bench/shapes bench/gpu/baseline.py "$root"
cp docs/gpu-bundle.md "$root/README.md"
install -m 755 bench/gpu/run.sh "$root"
# Every program holds the same kernels, which a dictionary this large stores once.
tar -C "$scratch" --owner=0 --group=0 -c "$name" | xz --lzma2=preset=1,dict=64MiB >"$archive"

kib=$(($(wc -c <"$archive") / 1024))
if ((kib >= limit_mib * 1024)); then
	rm "$archive"
	echo "The bundle takes $kib KiB, and must stay under $limit_mib MiB: see what has grown in bin/ or testdata/." >&2
	exit 1
fi
glibc=$(grep -aohE 'GLIBC_[0-9.]+' "$root"/bin/* | sort -V | tail -n 1)
echo "The bundle takes $kib KiB, and needs glibc ${glibc#GLIBC_} or later." >&2
echo "$archive"
