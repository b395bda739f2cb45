# The Prometheus that checks the dashboard and the alerts: the one on PATH, or else Debian's package, unpacked.
# apt keeps its lists in the same folder, so this needs no root and starts no service.
UNPACKED_PROMETHEUS := .tools/prometheus
PROMETHEUS_BIN ?= $(or $(shell command -v promtool >/dev/null && command -v prometheus | sed 's,/prometheus$$,,'),$(UNPACKED_PROMETHEUS)/usr/bin)
OWN_APT = apt-get -qq -o Dir::State::Lists="$$PWD/lists" -o Dir::Cache="$$PWD/lists" -o APT::Sandbox::User="$$(id -un)"
NEED_PROMETHEUS = $(call need,apt-get,It fetches Prometheus. Put prometheus and promtool on PATH or name their folder in PROMETHEUS_BIN.)

.PHONY: integration-monitoring needs-monitoring

integration: integration-monitoring
needs-integration: needs-monitoring

integration-monitoring: $(PROMETHEUS_BIN)/promtool ## Check the alerts and the dashboard with a real Prometheus (PROMETHEUS_BIN=folder of prometheus and promtool)
	$< check rules deploy/alerts.yaml
	$< test rules deploy/alerts_test.yaml
	PENSTOCK_TEST_PROMETHEUS="$(abspath $(PROMETHEUS_BIN))/prometheus" go test -count=1 -run '^TestMonitoring$$' ./deploy

needs-monitoring:
	@test -x "$(PROMETHEUS_BIN)/promtool" || $(NEED_PROMETHEUS)

$(UNPACKED_PROMETHEUS)/usr/bin/promtool:
	@$(NEED_PROMETHEUS)
	rm -rf $(UNPACKED_PROMETHEUS); mkdir -p $(UNPACKED_PROMETHEUS)/lists/partial
	cd $(UNPACKED_PROMETHEUS); $(OWN_APT) update; $(OWN_APT) download prometheus; dpkg -x prometheus_*.deb .; rm -r lists prometheus_*.deb
