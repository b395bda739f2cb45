#!/usr/bin/env bash
# Builds the GPU bundle, and prints its path. Run it in the repository's root, as make gpu-bundle does.
# Usage: pack.sh VERSION FOLDER TAGS GO_BUILD_FLAGS...
set -euo pipefail
version=$1 folder=$2 tags=$3
shift 3
limit_mib=40

name=penstock-gpu-bundle-$version-$(go env GOOS)-$(go env GOARCH)
archive=$folder/$name.tar.xz
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/$name
mkdir -p "$root/bin" "$folder"

flags=("$@" -ldflags "-s -w -X main.version=$version" -o "$root/bin/")
go build -tags "$tags" "${flags[@]}" ./cmd/penstock ./bench/gpu
go test -c -tags "$tags" "${flags[@]}" ./internal/model ./internal/engine
go test -c -tags "$tags,slow" "${flags[@]}" ./kernels/cuda
# The tests find testdata beside go.mod.
cp -R go.mod testdata LICENSE bench/shapes bench/gpu/baseline.py "$root"
cp docs/gpu.md "$root/README.md"
install -m 755 bench/gpu/run.sh "$root"
# The manual's commands expect to find one bundle.
rm -f "$folder"/penstock-gpu-bundle-*.tar.xz
# Every program holds the same kernels, which are stored once if the dictionary reaches from one program's to the next's.
tar -C "$scratch" --owner=0 --group=0 -c "$name" | xz --lzma2=preset=1,dict=128MiB >"$archive"

kib=$(($(wc -c <"$archive") / 1024))
if ((kib >= limit_mib * 1024)); then
	rm "$archive"
	echo "The bundle takes $kib KiB, and must stay under $limit_mib MiB: see what has grown in bin/ or testdata/." >&2
	exit 1
fi
glibc=$(grep -aohE 'GLIBC_[0-9.]+' "$root"/bin/* | sort -V | tail -n 1)
echo "The bundle takes $kib KiB, and needs glibc ${glibc#GLIBC_} or later." >&2
echo "$archive"
