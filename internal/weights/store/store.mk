# The S3 server that the integration tests start on loopback. A folder is named after its version, so
# a new pin reinstalls.
SEAWEEDFS_VERSION := 4.18
SEAWEEDFS := .tools/seaweedfs-$(SEAWEEDFS_VERSION)
WEED ?= $(or $(wildcard $(SEAWEEDFS)/bin/weed),$(shell command -v micromamba >/dev/null || command -v weed),$(SEAWEEDFS)/bin/weed)

.PHONY: integration-s3

integration-s3: $(WEED) ## Run the storage tests against a real S3 server (WEED=path of SeaweedFS's weed)
	PENSTOCK_TEST_WEED="$(abspath $(WEED))" go test -count=1 -run '^TestSeaweedFS$$' ./internal/weights/store

$(SEAWEEDFS)/bin/weed:
	@command -v micromamba >/dev/null || { \
		echo "The S3 tests need SeaweedFS. Put its weed program on PATH, or install micromamba, which fetches it:"; \
		echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; \
		exit 1; } >&2
	rm -rf $(SEAWEEDFS)
	micromamba create --quiet --yes --prefix "$$PWD/$(SEAWEEDFS)" --override-channels --channel conda-forge \
		seaweedfs=$(SEAWEEDFS_VERSION)
