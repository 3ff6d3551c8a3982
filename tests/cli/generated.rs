//! Files that are generated from the code. `just generate` writes them again.

use crate::common::*;

#[test]
fn generated_files_have_not_drifted() {
    for (command, file) in [
        ("schema", "schema/cluster.schema.json"),
        ("schema --markdown", "docs/reference/keys.md"),
        ("schema --rules", "docs/reference/rules.md"),
        ("man --markdown", "docs/reference/commands.md"),
    ] {
        let committed = std::fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
        assert!(
            Project::empty().run(command).ok() == committed,
            "{file} is stale: run `just generate`"
        );
    }
}

#[test]
fn completions_and_the_manual_know_the_flags() {
    for command in [
        "completions bash",
        "completions zsh",
        "completions fish",
        "man",
    ] {
        assert!(
            Project::empty()
                .run(command)
                .ok()
                .replace("\\-", "-")
                .contains("secret-file"),
            "{command}"
        );
    }
}
