SOAK ?= 10m
SEED ?= 1

.PHONY: soak slow-burst

slow: slow-burst

# Only a full burst of waiting requests shows what the heap's gaps cost.
slow-burst:
	go test ./server/load -count=1 -timeout 30m -v -run '^TestAWaitingRequestIsSmall$$' -waiting 3600

soak: ## Soak a server in mixed, cancelled and failing requests (SOAK=10m, SEED=1)
	go test ./server/load -count=1 -timeout 0 -v -run '^TestSoak$$' -soak $(SOAK) -seed $(SEED)
