# The API server and etcd that penstockctl's tests start on loopback. The folder is named after their
# versions, so a new pin reinstalls.
KUBERNETES_VERSION := 1.34.3
ETCD_VERSION := 3.4.16
KUBERNETES := .tools/kubernetes-$(KUBERNETES_VERSION)-etcd-$(ETCD_VERSION)
KUBERNETES_BIN ?= $(KUBERNETES)/bin
# Go's module cache holds the Gateway API's CRDs. The module is not in go.mod, since no code of it is used.
GATEWAY_API := sigs.k8s.io/gateway-api@v1.4.1
KSERVE_CRDS ?= $(wildcard $(PENSTOCK_TEST_DATA:%=%/kserve-crds))
NEED_KUBERNETES = $(call need,micromamba,It fetches kube-apiserver and etcd. Name their folder in KUBERNETES_BIN or see $(GET_MICROMAMBA))

.PHONY: integration-ship needs-ship

integration: integration-ship
needs-integration: $(if $(KSERVE_CRDS),needs-ship)

integration-ship: $(if $(KSERVE_CRDS),$(KUBERNETES_BIN)/kube-apiserver $(WEED)) ## Run penstockctl against a real API server (KSERVE_CRDS=folder, KUBERNETES_BIN=folder of kube-apiserver and etcd)
ifeq ($(KSERVE_CRDS),)
	@echo "Skipping penstockctl's cluster tests: KSERVE_CRDS names no folder of KServe's full CRDs."
else
	go mod download $(GATEWAY_API)
	PENSTOCK_TEST_KUBERNETES="$(abspath $(KUBERNETES_BIN))" PENSTOCK_TEST_WEED="$(abspath $(WEED))" \
		PENSTOCK_TEST_GATEWAY_CRDS="$$(go env GOMODCACHE)/$(GATEWAY_API)/config/crd/standard" \
		PENSTOCK_TEST_CRDS="$(abspath $(KSERVE_CRDS))" go test -count=1 -run '^TestCluster$$' ./cmd/penstockctl
endif

needs-ship:
	@test -x "$(KUBERNETES_BIN)/kube-apiserver" || $(NEED_KUBERNETES)

$(KUBERNETES)/bin/kube-apiserver:
	@$(NEED_KUBERNETES)
	$(call conda-install,$(KUBERNETES),kubernetes-server=$(KUBERNETES_VERSION) etcd=$(ETCD_VERSION))
