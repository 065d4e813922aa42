# Every target sets up what it needs. `docs` and `readme` also need Quarto: see `quarto`.
PYTHON ?= python3
UV := .tools/bin/uv
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/quarto-bin:$(CURDIR)/.tools/mongodb/bin
INSTALL := $(UV) pip install --quiet --compile-bytecode --python .venv -c constraints.txt
.PHONY: demo test test-lowest lab export docs readme quarto has-quarto mongod bench returns truck offline pins

demo: .venv/package
	.venv/bin/rlnb train RDPG rlnb/BlindPendulum-v0 --steps 20000 --episodes 30 --out runs/demo --overwrite

test: .venv/dev $(if $(findstring --slow,$(ARGS)),.venv/tasks)  # ARGS=--slow adds the long learning runs
	.venv/bin/pytest -n 2 --dist worksteal $(ARGS)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

test-lowest: $(UV)  # The tests, with each requirement of settings.ini at its lower bound
	$(UV) venv --quiet --clear .tools/lowest
	$(UV) pip install --quiet --python .tools/lowest --resolution lowest-direct -e . -r pyproject.toml --all-extras
	$(UV) pip install --quiet --python .tools/lowest --group dev
	.tools/lowest/bin/pytest -n 2 --dist worksteal $(ARGS)

lab: .venv/dev
	.venv/bin/jupyter lab nbs $(ARGS)

export: .venv/dev
	.venv/bin/nbdev-clean
	.venv/bin/nbdev-export

docs: .venv/dev has-quarto
	.venv/bin/nbdev-docs

readme: .venv/dev has-quarto
	.venv/bin/nbdev-readme

has-quarto:
	@command -v quarto >/dev/null || { echo "This needs Quarto. Install it from quarto.org, or run 'make quarto'."; exit 1; }

quarto: .tools/quarto-bin/quarto  # From conda-forge, with micromamba

# conda-forge's Quarto works only inside its activated environment.
.tools/quarto-bin/quarto:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/quarto --channel conda-forge quarto=1.9.38
	mkdir -p $(@D)
	printf '#!/bin/sh\nexec micromamba run --prefix "$$(dirname "$$0")/../quarto" quarto "$$@"\n' > $@
	chmod +x $@

mongod: .tools/mongodb/bin/mongod  # From conda-forge, with micromamba

.tools/mongodb/bin/mongod:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/mongodb --channel conda-forge mongodb

bench: .venv/tasks .tools/peers/ready mongod
	.venv/bin/python benchmarks/time_to_solve.py .tools/peers/bin/python
	.venv/bin/python benchmarks/throughput.py .tools/peers/bin/python
	.venv/bin/python benchmarks/interfaces.py
	.venv/bin/python benchmarks/sizes.py
	.venv/bin/python benchmarks/workbench.py
	.venv/bin/python benchmarks/storage.py
	.venv/bin/python benchmarks/tuning.py gains
	.venv/bin/python benchmarks/tuning.py rlnb
	.tools/peers/bin/python benchmarks/tuning.py peer

returns: .venv/tasks .tools/peers/ready
	.venv/bin/python benchmarks/learning.py $(or $(ARGS),reporting)

truck: .venv/package
	.venv/bin/python benchmarks/truck.py .tools/bin/python

offline: .venv/tasks .tools/offline-peers/ready
	.venv/bin/python benchmarks/offline_logs.py
	.venv/bin/python benchmarks/offline_returns.py rlnb
	.tools/offline-peers/bin/python benchmarks/offline_returns.py d3rlpy
	.venv/bin/python benchmarks/offline_returns.py fine-tune
	.venv/bin/python benchmarks/offline_ranking.py
	.venv/bin/python benchmarks/offline_speed.py .tools/offline-peers/bin/python

pins: $(UV)
	$(UV) pip compile pyproject.toml --all-extras --group dev --group tasks --universal --upgrade --no-header --no-annotate --quiet -o constraints.txt

# uv finds the Python of .python-version, or fetches it.
.venv/package: $(UV) .python-version settings.ini pyproject.toml constraints.txt
	$(UV) venv --quiet --allow-existing
	$(INSTALL) -e .
	touch $@

.venv/dev: .venv/package
	$(INSTALL) -e . -r pyproject.toml --all-extras --group dev
	touch $@

.venv/tasks: .venv/dev
	$(INSTALL) --group tasks
	touch $@

.tools/%/ready: benchmarks/%.txt $(UV)
	$(UV) venv --quiet --clear $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) -r $<
	touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.1
