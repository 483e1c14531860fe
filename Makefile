# Every target first sets up what it needs, inside the checkout: .envs/ and build/.
SERVER := $(CURDIR)/.envs/server
DEV := $(CURDIR)/.envs/dev
CMAKE := "$(SERVER)/bin/cmake"
JOBS ?= $(shell nproc)
PRESET ?= release
VERSION := $(shell cut -d '"' -f 2 client_py/src/treadle/_version.py)
# Each file stays in one process, since its tests share their daemons.
PYTEST := scripts/with-env python -m pytest --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile
# These run over both transports in `test`; the rest do in `test-full`.
CLIENT_TESTS := tests/client/api tests/client/aio
# These are about what jobs do, and `test-full` runs them in worker processes too.
JOB_TESTS := $(addprefix tests/client/,api aio backends files pickling routines worker) \
  $(addprefix tests/engine/,lane map mapreduce sources core/test_cancellation.py asyncio/test_async_jobs.py)
TEST_ENVS := .envs/jobs/.ready .envs/py3.10/.ready .envs/py3.12/.ready .envs/proxy/.ready
# The Pythons with the GIL that get extensions. `build` makes only those of the developer's own.
ALL_PYTHONS := 3.10 3.11 3.12 3.13 3.14
PYTHONS ?= 3.14
# So that a build in another folder, such as pip's, finds what has been compiled here.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
export CCACHE_COMPILERCHECK := content

.PHONY: build server package demo check test test-full lint format docs bench bench-docs fuzz proto envs clean
.PHONY: test-processes test-asan test-grpc test-slow
.NOTPARALLEL:

build: envs $(PYTHONS:%=.envs/python%/.ready) build/$(PRESET)/build.ninja
	@$(CMAKE) --build build/$(PRESET) --parallel $(JOBS) \
	  --target $(or $(TARGETS),all $(PYTHONS:%=python_%))

# The folder build/server, from which the archive, the wheel and the image are all made.
server: $(ALL_PYTHONS:%=.envs/python%/.ready) build/release/build.ninja
	@$(CMAKE) --build build/release --parallel $(JOBS) \
	  --target treadled treadle-engine treadle_lane_3.14t $(ALL_PYTHONS:%=python_%)
	"$(SERVER)/bin/python" deploy/server/assemble.py build/release build/server

# The server's wheel runs `make server` itself, as it must when pip builds it from a git URL.
package: envs
	rm -rf dist
	cd client_py && "$(DEV)/bin/hatchling" build -d ../dist
	cd deploy/server && "$(DEV)/bin/hatchling" build -t wheel -d ../../dist
	tar -czf dist/treadle-server-$(VERSION)-linux-$$(uname -m).tar.gz -C build --sort=name \
	  --owner=0 --group=0 --mode=go=rX --transform='s/^server/treadle-server-$(VERSION)/' server

demo: build
	@scripts/with-env python examples/demo.py $(FILES)

test: build package $(TEST_ENVS)
	@$(MAKE) --no-print-directory build TARGETS=tests
	@$(MAKE) --no-print-directory build PRESET=tsan TARGETS="concurrent_test lane_test"
	"$(SERVER)/bin/ctest" --test-dir build/release --output-on-failure
	build/tsan/tests/concurrent_test --gtest_brief=1
	build/tsan/tests/lane_test --gtest_brief=1
	@scripts/ensure-chromium
	$(PYTEST) -m "not slow"
	TREADLE_TRANSPORT=grpc $(PYTEST) -m "not slow" $(CLIENT_TESTS)

test-full: test test-processes test-grpc fuzz test-slow test-asan

test-asan: $(TEST_ENVS) build package
	@$(MAKE) --no-print-directory build PRESET=asan TARGETS="all tests"
	"$(SERVER)/bin/ctest" --test-dir build/asan --output-on-failure --parallel $(JOBS)
	@scripts/ensure-chromium
	PRESET=asan $(PYTEST) -m "not slow and not unsanitized"

test-processes: $(TEST_ENVS) build package
	$(PYTEST) -m "not slow" --in-processes $(JOB_TESTS)

test-grpc: $(TEST_ENVS) build package
	@scripts/ensure-chromium
	TREADLE_TRANSPORT=grpc $(PYTEST) -m "not slow" $(CLIENT_TESTS:%=--ignore=%)

test-slow: $(TEST_ENVS) build package .envs/py3.11/.ready .envs/py3.13/.ready .envs/deploy/.ready \
           .envs/old-packages/.ready .envs/new-packages/.ready
	@scripts/ensure-image-tools
	$(PYTEST) -m slow

# The daily loop: every check that is quick, and the tests that tests/quick.txt lists.
check: build
	scripts/lint
	@$(MAKE) --no-print-directory build TARGETS=tests
	"$(SERVER)/bin/ctest" --test-dir build/release --output-on-failure --parallel $(JOBS)
	$(PYTEST) -m "not slow" @tests/quick.txt

lint: build
	scripts/lint
	scripts/with-env python scripts/clang_tidy.py

format: envs
	scripts/lint --fix

# The reference is made from the programs' --help, so it needs them built.
docs: build
	NO_MKDOCS_2_WARNING=1 scripts/with-env mkdocs build

bench: build package .envs/old-packages/.ready .envs/peers/.ready .envs/valkey/.ready
	"$(DEV)/bin/python" -m pip install --quiet --root-user-action=ignore \
	  -r deploy/environments/bench-requirements.txt
	scripts/with-env python -m loadtest.bench $(BENCH)

# Fills the tables of docs/benchmarks.md and the README from the last `make bench`.
bench-docs: envs
	"$(DEV)/bin/python" -m loadtest.bench.results

fuzz: build
	scripts/fuzz

# The client's generated modules are committed, so that installing it needs no protoc.
proto: envs
	scripts/generate-proto client_py/src

clean:
	rm -rf build dist

envs: .envs/server/.ready .envs/dev/.ready

.envs/server/.ready: deploy/environments/server.yaml deploy/environments/server-requirements.txt
	scripts/create-env server .envs/server
	"$(SERVER)/bin/python" -m pip install --quiet --root-user-action=ignore \
	  -r deploy/environments/server-requirements.txt
	rm -rf build
	touch $@

.envs/dev/.ready: deploy/environments/dev.yaml deploy/environments/dev-requirements.txt \
                  client_py/pyproject.toml loadtest/pyproject.toml
	scripts/create-env dev .envs/dev
	"$(DEV)/bin/python" -m pip install --quiet --root-user-action=ignore \
	  -r deploy/environments/dev-requirements.txt --editable client_py
	"$(DEV)/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps --editable loadtest
	touch $@

.envs/jobs/.ready: deploy/environments/jobs-requirements.txt .envs/server/.ready
	"$(SERVER)/bin/python3.14t" -m venv --clear --system-site-packages $(@D)
	$(@D)/bin/python -m pip install --quiet --only-binary=:all: -r $<
	touch $@

.envs/old-packages/.ready: .envs/python3.11/.ready
.envs/new-packages/.ready: .envs/python3.13/.ready
.envs/old-packages/.ready .envs/new-packages/.ready: .envs/%/.ready: \
    deploy/environments/%-requirements.txt client_py/pyproject.toml
	$(dir $(filter .envs/%,$^))bin/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --only-binary=:all: -r $< --editable client_py
	touch $@

# runloom has no wheel for this Python, and is built with the server's compiler.
.envs/peers/.ready: deploy/environments/peers-requirements.txt .envs/server/.ready
	"$(SERVER)/bin/python3.14t" -m venv --clear $(@D)
	PATH="$(SERVER)/bin:$$PATH" $(@D)/bin/python -m pip install --quiet -r $<
	touch $@

.envs/deploy/.ready .envs/proxy/.ready .envs/valkey/.ready: .envs/%/.ready: deploy/environments/%.yaml
	scripts/create-env $* $(@D)
	touch $@

$(ALL_PYTHONS:%=.envs/python%/.ready): .envs/python%/.ready: deploy/environments/python.yaml
	scripts/create-env python $(@D) python=$*
	touch $@

# The oldest Python gets the lowest versions that the client allows, and the others the newest.
.envs/py%/.ready: deploy/environments/client.yaml client_py/pyproject.toml
	scripts/create-env client $(@D) python=$*
	sed -nE '$(if $(filter 3.10,$*),s/.*"([a-z]+)>=([0-9.]+).*/\1==\2/p)' client_py/pyproject.toml \
	  > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --root-user-action=ignore --only-binary=:all: \
	  --constraint $(@D)/constraints.txt numpy ipykernel --editable client_py
	touch $@

build/%/build.ninja: .envs/server/.ready CMakePresets.json
	$(CMAKE) --preset $* --log-level=WARNING
	@touch $@
