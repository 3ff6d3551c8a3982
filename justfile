# The fast tests: no root, and nothing but Rust.
test:
    cargo test --locked

lint:
    cargo fmt --check
    cargo clippy --locked --all-targets -- -D warnings
    cargo clippy --locked --test e2e -- -D warnings
    shellcheck .ci/run $(git ls-files '*.sh')
    cargo deny --locked check licenses bans

# Many more seeded histories of rollouts than `cargo test` runs, on simulated fleets.
simulate histories="200000":
    KUBEBALE_HISTORIES={{ histories }} cargo test --locked --config profile.dev.package.kubebale.opt-level=2 --lib histories -- --nocapture

# Install the real programs that the recipes below run. Needs root, Debian and micromamba.
lab:
    tests/lab/setup.sh

# Real programs judge the output.
e2e *filter: lab
    tests/lab/e2e.sh {{ filter }}

# The tests in modules named `long`, which are too slow for CI.
e2e-long *filter: lab
    tests/lab/e2e.sh --long {{ filter }}

# A machine with its own kernel, under software emulation, from a base and user data to a running pod.
e2e-vm: lab
    tests/lab/vm.sh setup
    cargo test --locked --test e2e -- --nocapture long::vm::

# Fuzz each reader for some seconds, guided by coverage. Needs `cargo install cargo-fuzz` and a C++ compiler.
fuzz seconds="300" *readers:
    tests/fuzz/run.sh {{ seconds }} {{ readers }}

# Time kubebale beside its peers, and print the table of docs/speed.md.
bench *parts: lab
    cargo build --locked --release
    tests/bench/run.sh target/release/kubebale {{ parts }}

# A statically linked binary, with completions and a manual page, in dist/.
dist:
    cargo rustc --locked --release --bin kubebale -- -C target-feature=+crt-static
    install -D -t dist target/release/kubebale
    dist/kubebale man > dist/kubebale.1
    for shell in bash zsh fish; do dist/kubebale completions $shell > dist/kubebale.$shell; done

# Install in each supported way. Each binary must give the pinned digest, and take a host from `init` to `deploy`.
installs: lab dist
    ldd dist/kubebale 2>&1 | grep -E 'statically linked|not a dynamic'
    @# Cargo takes a git checkout for unchanged, and would install whatever was built here last.
    cargo clean --release --package kubebale
    cargo install --locked --force --git "file://$PWD" --target-dir target --root target/installs/git kubebale
    cargo package --locked --no-verify --allow-dirty
    rm -rf target/package/source && mkdir target/package/source
    tar -xzf target/package/kubebale-*.crate --strip-components 1 -C target/package/source
    cargo install --locked --force --path target/package/source --target-dir target --root target/installs/package
    for binary in "$PWD"/dist/kubebale "$PWD"/target/installs/*/bin/kubebale "qemu-x86_64 -cpu qemu64 $PWD/dist/kubebale"; do \
      KUBEBALE_BINARY=$binary cargo test --locked --test e2e -- a_given_binary || exit; done
    for binary in "$PWD"/dist/kubebale "$PWD"/target/installs/*/bin/kubebale; do \
      KUBEBALE_BINARY=$binary cargo test --locked --test e2e -- an_installed_binary || exit; done

# Write the files that are generated from the code.
generate:
    cargo run -q -- schema > schema/cluster.schema.json
    cargo run -q -- schema --markdown > docs/reference/keys.md
    cargo run -q -- schema --rules > docs/reference/rules.md
    cargo run -q -- man --markdown > docs/reference/commands.md
    UPDATE_SNAPSHOTS=1 cargo test -q --test cli snapshot_
