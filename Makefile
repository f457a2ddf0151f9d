PYTHON ?= python3
BIN := .venv/bin
GENERATED := backend/backspan/static frontend/src/api/schema.gen.ts

.PHONY: install demo test test-quick test-frontend chromium servers lint lint-python lint-frontend lint-action format frontend check-frontend

install: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) -r requirements-dev.txt -e .
	$(BIN)/python -m compileall -q backend worker
	touch $@

demo: install
	$(BIN)/backspan demo $(ARGS)

test: install chromium test-frontend
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-quick: install
	$(BIN)/pytest -n 2 --dist loadfile -m "not (slow or browser or services or julia or gpu)" $(ARGS)

# The system's Chromium if there is one or root can install it; else Playwright's own. The headless shell is the quickest.
chromium: install
	@if [ -n "$$CHROMIUM" ] || command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null \
		|| command -v google-chrome >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && [ -f /etc/debian_version ] && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium-headless-shell fonts-dejavu-core; then :; \
	else $(BIN)/playwright install chromium; fi

# What the tests marked `services` and `julia` start. It needs root on Debian, and micromamba.
servers:
	@test -n "$$(ls /usr/lib/postgresql/*/bin/initdb 2>/dev/null)" && command -v redis-server >/dev/null \
		&& command -v openssl >/dev/null && test -x /usr/sbin/pgbouncer \
		|| { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql pgbouncer redis-server openssl; }
	@test -x .tools/bin/minio -a -x .tools/bin/docker-compose -a -x .tools/bin/julia \
		|| micromamba create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge minio-server docker-compose julia=1.10

# What follows needs Node.js 20.19 or later.
frontend/node_modules/installed: frontend/package-lock.json
	cd frontend && npm ci
	touch $@

test-frontend: frontend/node_modules/installed
	cd frontend && npm test --silent

lint: lint-python lint-frontend lint-action

lint-python: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

lint-frontend: frontend/node_modules/installed
	cd frontend && npm run --silent lint && npm run --silent typecheck

# This needs micromamba.
.venv/lint-tools/bin/actionlint: | .venv/installed
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/lint-tools --channel conda-forge actionlint shellcheck

lint-action: .venv/lint-tools/bin/actionlint
	PATH="$(CURDIR)/.venv/lint-tools/bin:$$PATH" ci/lint.sh

format: install frontend/node_modules/installed
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	cd frontend && npm run --silent format

frontend: install frontend/node_modules/installed
	$(BIN)/python -m backspan.server.describe \
		| (cd frontend && npx openapi-typescript --default-non-nullable=false --output src/api/schema.gen.ts)
	cd frontend && npm run --silent build

check-frontend: frontend
	@test -z "$$(git status --porcelain -- $(GENERATED))" \
		|| { git status --short -- $(GENERATED); echo "The committed frontend is stale: run make frontend."; exit 1; }
