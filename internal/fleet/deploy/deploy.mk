# The API server and etcd that penstockctl's tests start on loopback. The folder is named after their
# versions, so a new pin reinstalls.
KUBERNETES_VERSION := 1.34.3
ETCD_VERSION := 3.4.16
KUBERNETES := .tools/kubernetes-$(KUBERNETES_VERSION)-etcd-$(ETCD_VERSION)
KUBERNETES_BIN ?= $(KUBERNETES)/bin
KSERVE_CRDS ?= $(or $(PENSTOCK_TEST_DATA),../shared/data)/kserve-crds

.PHONY: integration-ship

integration: integration-ship

integration-ship: $(KUBERNETES_BIN)/kube-apiserver $(WEED) ## Run penstockctl against a real API server (KUBERNETES_BIN=folder of kube-apiserver and etcd)
	PENSTOCK_TEST_KUBERNETES="$(abspath $(KUBERNETES_BIN))" PENSTOCK_TEST_WEED="$(abspath $(WEED))" \
		PENSTOCK_TEST_CRDS="$(abspath $(KSERVE_CRDS))" go test -count=1 -run '^TestCluster$$' ./cmd/penstockctl

$(KUBERNETES)/bin/kube-apiserver:
	@command -v micromamba >/dev/null || { \
		echo "These tests need kube-apiserver and etcd. Name their folder in KUBERNETES_BIN, or install micromamba, which fetches them:"; \
		echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; \
		exit 1; } >&2
	rm -rf $(KUBERNETES)
	micromamba create --quiet --yes --prefix "$$PWD/$(KUBERNETES)" --override-channels --channel conda-forge \
		kubernetes-server=$(KUBERNETES_VERSION) etcd=$(ETCD_VERSION)
