SOAK ?= 10m
SEED ?= 1

.PHONY: soak

soak: ## Soak a server in mixed, cancelled and failing requests (SOAK=10m, SEED=1)
	go test ./server -count=1 -timeout 0 -v -run '^TestSoak$$' -soak $(SOAK) -seed $(SEED)
