# The container image. The top Makefile includes this.

IMAGE ?= localhost/penstock
IMAGE_TARGET ?= full
IMAGE_FLAGS ?=
BUILD_IMAGE ?=
RUNTIME_IMAGE ?=
IMAGE_BUILDER ?= $(shell docker info >/dev/null 2>&1 && echo docker || command -v podman || command -v buildah)
DEBOOTSTRAP_IMAGE := localhost/penstock-build

.PHONY: image image-base image-test

image: ## Build the container image (IMAGE=name:tag, IMAGE_TARGET=slim; see docs/deployment.md)
	@test -n "$(IMAGE_BUILDER)" || { echo "Building the image needs a running Docker engine, podman or buildah." >&2; exit 1; }
	BUILDAH_LAYERS=true $(IMAGE_BUILDER) build --file deploy/Dockerfile --target $(IMAGE_TARGET) --tag "$(IMAGE)" --build-arg "VERSION=$(VERSION)" \
		$(foreach base,BUILD_IMAGE RUNTIME_IMAGE,$(if $($(base)),--build-arg "$(base)=$($(base))")) $(IMAGE_FLAGS) .

image-base: ## Make localhost/penstock-build, a BUILD_IMAGE that needs no registry (as root; DEBIAN_MIRROR=URL)
	@command -v buildah >/dev/null && command -v debootstrap >/dev/null && test "$$(id -u)" = 0 || { \
		echo "This needs root, buildah and debootstrap: apt-get install buildah debootstrap" >&2; exit 1; }
	buildah inspect --type image $(DEBOOTSTRAP_IMAGE) >/dev/null 2>&1 || bash deploy/debootstrap.sh $(DEBOOTSTRAP_IMAGE) $(DEBIAN_MIRROR)

image-test: $(if $(BUILD_IMAGE),,image-base) ## Build both images with buildah, and serve from each one's root filesystem (as root)
	for target in slim full; do \
		$(MAKE) image IMAGE_BUILDER=buildah IMAGE_TARGET=$$target IMAGE=localhost/penstock-test:$$target BUILD_IMAGE=$(or $(BUILD_IMAGE),$(DEBOOTSTRAP_IMAGE)); \
	done
	PENSTOCK_TEST_IMAGE=localhost/penstock-test go test -count=1 -v -run '^TestImage$$' ./deploy
