VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
# Compiling every library takes a minute. It is needed only if Python may not cache what it imports.
COMPILE_OPTION := $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)

.PHONY: demo test lint docs benchmark install lock compatibility

demo: install  ## Run a first sweep
	$(BIN)/confshape run sweeps/quickstart.yaml

test: install  ## Run the tests
	$(BIN)/pytest -n 2 --dist worksteal

lint: install  ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install  ## Write the reference page and the published schema
	$(BIN)/python docs/reference.py

benchmark: install  ## Time everything, beside its peers
	$(BIN)/python -m benchmarks

compatibility: install  ## Run a sweep on Python 3.12 with the oldest supported PyTorch
	UV=$(UV) .ci/compatibility

lock: | $(UV)  ## Move constraints.txt to the latest release of every library
	$(UV) pip compile pyproject.toml --extra dev --universal --python-version $$(cat .python-version) --upgrade \
		--no-annotate --custom-compile-command 'make lock' --quiet --output-file constraints.txt

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python $(COMPILE_OPTION) --constraints constraints.txt --editable '.[dev]'
	touch $@

# uv installs several times faster than pip.
$(UV):
	@.ci/create-environment $(VENV) $(PYTHON)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
