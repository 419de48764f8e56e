MVN := mvn --batch-mode --no-transfer-progress

.PHONY: run test server

run: server
	$(MVN) --quiet compile exec:exec

test: server
	$(MVN) test

server:
	@$(MAKE) --silent -C ../.. .venv/.installed
