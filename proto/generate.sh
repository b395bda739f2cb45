#!/bin/sh
# Usage: proto/generate.sh OUT_DIR
#
# Writes the Go code for the .proto files under OUT_DIR, laid out as in this folder: "proto"
# regenerates it in place. It needs, on PATH, a python with grpcio-tools and the plugins
# protoc-gen-go, protoc-gen-go-grpc and protoc-gen-grpc-gateway. The Makefile pins them.
set -eu

mkdir -p "${1:?usage: proto/generate.sh OUT_DIR}"
out=$(CDPATH= cd "$1" && pwd)
cd "$(dirname "$0")"

python -m grpc_tools.protoc --proto_path=. \
	--go_out="$out" --go_opt=paths=source_relative \
	--go-grpc_out="$out" --go-grpc_opt=paths=source_relative \
	--grpc-gateway_out="$out" --grpc-gateway_opt=paths=source_relative,grpc_api_configuration=gateway.yaml \
	penstock/v1/*.proto inference/*.proto
