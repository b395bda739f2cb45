# Build it from the repository's root: make image, or see docs/deployment.md.

# Debian, with Go on the PATH.
ARG BUILD_IMAGE=docker.io/library/golang:1.27-bookworm
# scratch is given BUILD_IMAGE's glibc and CA certificates. Any other must have its own, and no older a glibc.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS tools
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates gcc libc6-dev make python3-venv \
 && rm -rf /var/lib/apt/lists/*

FROM tools AS build
WORKDIR /src
# The kernels come first, since they take minutes and seldom change.
COPY requirements-cuda.txt ./
COPY kernels/cuda/cuda.mk kernels/cuda/compile.py kernels/cuda/
COPY kernels/cuda/device kernels/cuda/device
RUN --mount=type=cache,id=penstock-tools,target=/src/.tools,sharing=locked \
    make --file kernels/cuda/cuda.mk --jobs "$(nproc)" fatbins PYTHON=python3
COPY . .
ARG VERSION=devel
RUN --mount=type=cache,id=penstock-tools,target=/src/.tools,sharing=locked \
    --mount=type=cache,id=penstock-go-build,target=/cache/go-build \
    --mount=type=cache,id=penstock-go-modules,target=/cache/go-modules \
    make --file kernels/cuda/cuda.mk .tools/cuda/installed PYTHON=python3 \
 && GOCACHE=/cache/go-build GOMODCACHE=/cache/go-modules CGO_CFLAGS="-O2 -g -I/src/.tools/cuda/nvidia/cuda_runtime/include" \
    go build -tags cuda -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /out/penstock ./cmd/penstock

FROM tools AS glibc
ARG RUNTIME_IMAGE
COPY deploy/glibc.sh /
RUN mkdir -p /out/mnt/models && if [ "${RUNTIME_IMAGE}" = scratch ]; then bash /glibc.sh /out; fi

FROM tools AS cublaslt
ARG CUBLAS_VERSION=12.9.1.4
RUN python3 -m venv /tmp/pip \
 && /tmp/pip/bin/pip install --quiet --no-cache-dir --no-deps --target /tmp/wheel "nvidia-cublas-cu12==${CUBLAS_VERSION}" \
 && mkdir /out \
 && mv /tmp/wheel/nvidia/cublas/lib/libcublasLt.so.12 /out \
 && find /tmp/wheel -iname license.txt -exec cp {} /out/License.txt \; \
 && rm -rf /tmp/pip /tmp/wheel

FROM ${RUNTIME_IMAGE} AS base
COPY --from=glibc /out /
# GKE mounts the driver at /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/usr/local/bin:/usr/bin:/bin \
    LD_LIBRARY_PATH=/opt/cublaslt:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HOME=/tmp \
    PENSTOCK_HOST=0.0.0.0 \
    PENSTOCK_MODEL_DIR=/mnt/models
COPY LICENSE /usr/share/doc/penstock/
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/penstock"]
CMD ["serve"]

FROM base AS slim
COPY --from=build /out/penstock /usr/local/bin/

# The large layer is below the program's, so that nodes keep it from one release to the next.
FROM base AS full
COPY --from=cublaslt /out /opt/cublaslt
COPY --from=build /out/penstock /usr/local/bin/
