# The fast tests: no root, and nothing but Rust.
test:
    cargo test --locked

lint:
    cargo fmt --check
    cargo clippy --locked --all-targets -- -D warnings
    cargo clippy --locked --test e2e -- -D warnings
    shellcheck .ci/run $(git ls-files '*.sh')

# Install the real programs that the recipes below run. Needs root, Debian and micromamba.
lab:
    tests/lab/setup.sh

# Real programs judge the output.
e2e *filter: lab
    cargo test --locked --test e2e -- --test-threads 2 --skip long:: {{ filter }}

# The day-two scenarios, which take too long for CI.
e2e-long *filter: lab
    cargo test --locked --test e2e -- --nocapture long::{{ filter }}

# Write the files that are generated from the code.
generate:
    cargo run -q -- schema > schema/cluster.schema.json
    cargo run -q -- schema --markdown > docs/keys.md
    cargo run -q -- schema --rules > docs/rules.md
