.PHONY: run test server

run: server node_modules/.package-lock.json
	npm start --silent -- $(if $(DB),'$(DB)')

test: server node_modules/.package-lock.json
	../../.venv/bin/python with_postgres.py npm test

server:
	@$(MAKE) --silent -C ../.. .venv/.installed

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund
