# The playground in a real browser. Its tests are behind the build tag browser.
CHROMIUM ?= chromium
HAS_CHROMIUM := command -v "$(CHROMIUM)" >/dev/null

.PHONY: integration-playground lint-playground chromium needs-chromium

integration: integration-playground
needs-integration: needs-chromium
lint: lint-playground

integration-playground: chromium ## Drive the playground in a browser (CHROMIUM=its program)
	CHROMIUM="$(CHROMIUM)" go test -tags browser -count=1 -run '^TestInABrowser' ./server

lint-playground: $(LINTER)
	$(call vet-and-lint,browser,./server)

needs-chromium:
	@$(HAS_CHROMIUM) || { $(MAY_APT_INSTALL) && test "$(CHROMIUM)" = chromium; } || { \
		echo "Testing the playground needs Chromium or Chrome, and $(CHROMIUM) is missing. Set CHROMIUM to its program, or on Debian:"; \
		echo "  sudo apt-get install chromium"; \
		exit 1; } >&2

chromium: needs-chromium
	@$(HAS_CHROMIUM) || $(call apt-install,chromium)
