# Other people's clients, run against the built program. Their tests are behind the build tag clients.
GRPCURL := $(GO_TOOL)/github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.4
CLIENT_VENVS := .tools/clients/installed .tools/aiperf/installed .tools/mlperf/installed
TEST_CLIENTS := go test -tags clients -count=1 ./server/clients

.PHONY: integration-clients slow-clients lint-clients

integration: integration-clients
slow: slow-clients
lint: lint-clients

integration-clients: .tools/clients/installed $(GRPCURL) ## Drive a server with the OpenAI, KServe and Triton clients, and grpcurl
	$(TEST_CLIENTS) -skip '^TestSlow'

slow-clients: .tools/aiperf/installed .tools/mlperf/installed ## Load a server with AIPerf and MLPerf LoadGen
	$(TEST_CLIENTS) -run '^TestSlow' -timeout 30m -v

lint-clients: $(LINTER)
	$(call vet-and-lint,clients,./server/clients)

.tools/clients/installed: server/clients/requirements.txt
.tools/aiperf/installed: server/clients/requirements-aiperf.txt
.tools/mlperf/installed: bench/mlperf/requirements.txt
$(CLIENT_VENVS):
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $^
	@touch $@
