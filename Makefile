LAB := tests/lab/with-cluster
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build demo test unit cluster oldest lint packaging dist simulate soak bench

build:
	cargo build --locked --bins --examples

demo: build
	examples/demo

test: unit cluster

# Needs no cluster and no root.
unit:
	cargo test --locked --lib --test cli --test connect --test drift --test layout --test released
	cargo test --locked --doc

# The tests mostly wait, so more of them run at once than there are cores. ONLY picks tests by name.
cluster: build
	tests/released/build
	cargo test --locked --test cluster --no-run
	$(LAB) cargo test --offline --test cluster -- --test-threads 5 $(ONLY)

# Its own directory keeps it from using a newer lab that is up.
oldest:
	LAB_VERSION=1.29.4 LAB_DIR=/tmp/certkeel-oldest $(MAKE) cluster ONLY=a_sidecar_bootstraps

# Needs actionlint, shellcheck, promtool, ruff and mypy.
lint:
	cargo fmt --check
	cargo clippy --locked --all-targets --test soak --test bench -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib
	actionlint
	shellcheck .ci/run config/helm-plugin/post-render release/build release/check examples/demo tests/packaging tests/released/build tests/lab/lab tests/lab/with-cluster
	ruff check --no-cache examples/python
	ruff format --no-cache --check examples/python
	mypy --strict --cache-dir=/dev/null examples/python
	promtool test rules tests/fixtures/alerts.yaml

packaging:
	tests/packaging

# `release/check` tries the result on a lab.
dist:
	release/build

simulate:
	SIMULATE_HISTORIES=100000 cargo test --locked --profile simulate --lib simulation -- --nocapture

# Twenty webhooks on two cores need the release build.
soak:
	cargo build --locked --release --bins --examples
	cargo test --locked --profile simulate --test soak --no-run
	LAB_BIN=$(TARGET)/release $(LAB) cargo test --offline --profile simulate --test soak

# The driver is optimised too, so that it does not slow down what it measures.
bench:
	command -v haproxy || { apt-get update -qq && apt-get install -y -qq --no-install-recommends haproxy; }
	cargo build --locked --release --bins --examples
	cargo test --locked --profile simulate --test bench --no-run
	LAB_BIN=$(TARGET)/release $(LAB) cargo test --offline --profile simulate --test bench -- $(ONLY)
