# The S3 server that the integration tests start on loopback. A folder is named after its version, so
# a new pin reinstalls.
SEAWEEDFS_VERSION := 4.18
SEAWEEDFS := .tools/seaweedfs-$(SEAWEEDFS_VERSION)
WEED ?= $(or $(wildcard $(SEAWEEDFS)/bin/weed),$(shell command -v micromamba >/dev/null || command -v weed),$(SEAWEEDFS)/bin/weed)
NEED_SEAWEEDFS = $(call need,micromamba,It fetches SeaweedFS for the S3 tests. Put weed on PATH or see $(GET_MICROMAMBA))

.PHONY: integration-s3 needs-s3

integration: integration-s3
needs-integration: needs-s3

integration-s3: $(WEED) ## Run the storage tests against a real S3 server (WEED=path of SeaweedFS's weed)
	PENSTOCK_TEST_WEED="$(abspath $(WEED))" go test -count=1 -run '^TestSeaweedFS$$' ./internal/weights/store

needs-s3:
	@test -x "$(WEED)" || $(NEED_SEAWEEDFS)

$(SEAWEEDFS)/bin/weed:
	@$(NEED_SEAWEEDFS)
	$(call conda-install,$(SEAWEEDFS),seaweedfs=$(SEAWEEDFS_VERSION))
