PYTHON ?= python3
BIN := .venv/bin
# DATA is a folder of real data; without it, benchmarks generate theirs. ROWS picks benchmark rows.
BENCHMARK = $(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))
CUDA ?= 12

.PHONY: demo test lint slow-test test-launchers release-test gpu benchmark api

demo: .venv/ready
	$(BIN)/python examples/demo.py

test: .venv/ready
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

slow-test: .venv/ready
	$(BIN)/pytest -q -m slow

# As root. On Debian: apt-get install slurm-wlm munge openmpi-bin iproute2 openssl
# srun and mpirun listen on every interface, so they get a network of loopback alone. The second address is for
# the resolver, which counts 127.0.0.1 as having none.
test-launchers: .venv/ready
	$(BIN)/pip install -q --upgrade --no-deps --target build/operator dask-kubernetes
	DFDA_OPERATOR=build/operator unshare --net sh -c 'ip link set lo up && ip address add 127.0.0.2/8 dev lo \
		&& $(BIN)/pytest -q -m slow tests/test_launchers.py tests/test_deploy.py'

release-test: .venv/ready
	bash .ci/release

benchmark: .venv/ready .venv-peers/ready
	$(BENCHMARK) --peers .venv-peers/bin/python $(ROWS)

gpu: .venv/ready
	$(BIN)/pip install -q -e ".[cuda$(CUDA)]" torch himalaya
	$(BIN)/pytest -q -m gpu
	$(BENCHMARK) G1 G2 G3

api: .venv/ready
	$(BIN)/python docs/build_api.py

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[test,lint]"
	touch $@

.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r benchmarks/peers.txt
	touch $@
