LAB := tests/lab/with-cluster
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build demo test lint unit chart cluster-build cluster oldest packaging dist simulate soak bench verdicts

build:
	cargo build --locked --bins --examples

demo: build
	examples/demo

# Everything that CI checks. It needs root, and says at the start what it installs.
test:
	@tests/all

lint:
	tests/lint

# Needs only Rust.
unit:
	cargo test --locked

# Needs Helm, which it installs, but no root.
chart:
	cargo test --locked --test chart

# Java's keytool opens the keystores.
cluster-build: build
	command -v keytool || { apt-get update -qq && apt-get install -y -qq --no-install-recommends default-jre-headless; }
	tests/released/build
	cargo test --locked --test cluster --no-run

# The tests mostly wait, so more of them run at once than there are cores. ONLY picks tests by name.
cluster: cluster-build
	$(LAB) cargo test --offline --test cluster -- --test-threads 5 $(ONLY)

# Compares the commands with the API server on generated webhooks. SEEDS is a range, or a list.
verdicts: cluster-build
	VERDICT_SEEDS=$(or $(SEEDS),0..300) $(LAB) cargo test --offline --test cluster -- --nocapture verdicts::generated

# Its own directory keeps it from using a newer lab that is up.
oldest:
	LAB_VERSION=1.29.4 LAB_DIR=/tmp/certkeel-oldest $(MAKE) cluster ONLY=a_sidecar_bootstraps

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
