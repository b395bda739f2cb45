SOAK ?= 10m
SEED ?= 1

.PHONY: soak neighbours

soak: ## Soak a server in mixed, cancelled and failing requests (SOAK=10m, SEED=1)
	go test ./server -count=1 -timeout 0 -v -run '^TestSoak$$' -soak $(SOAK) -seed $(SEED)

neighbours: ## Time small requests beside hostile ones, and two callers of unequal weights
	PENSTOCK_TEST_DATA="$(abspath $(PENSTOCK_TEST_DATA))" go test ./server -run '^$$' -bench 'Neighbours|Weights' -benchtime 1x
