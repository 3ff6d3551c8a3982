//! `--help`: every command is in a group, and every example works.

use crate::common::*;

/// These have nothing to show beyond their usage, or only a systemd unit runs them.
const WITHOUT_EXAMPLE: [&str; 5] = ["boot", "catalog", "firstboot", "man", "schema"];

fn command_names() -> Vec<String> {
    let cli = kubebale::command_line();
    let names = cli.get_subcommands().map(|command| command.get_name());
    names.map(str::to_owned).collect()
}

fn examples(command: &str) -> Vec<String> {
    let help = Project::empty().run(&format!("{command} --help")).ok();
    let lines = help.lines().skip_while(|line| *line != "Examples:");
    let lines = lines
        .map(str::trim)
        .filter(|line| line.starts_with("kubebale "));
    lines.map(str::to_owned).collect()
}

#[test]
fn every_command_is_in_one_group_and_all_pages_have_one_order() {
    let page = |words: &str| Project::empty().run(words).ok();
    let help = page("--help");
    let groups = help.lines().take_while(|line| *line != "Options:");
    let listed =
        Vec::from_iter(groups.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()));
    let (mut sorted, mut all) = (listed.clone(), command_names());
    sorted.sort();
    all.sort();
    assert_eq!(
        sorted, all,
        "put each command in one group of src/cli/help.rs"
    );

    for (words, heading) in [("man --markdown", "### "), ("man", ".SH \"KUBEBALE ")] {
        let text = page(words);
        let titles = text.lines().filter_map(|line| line.strip_prefix(heading));
        let titles = Vec::from_iter(titles.map(|title| title.trim_end_matches('"').to_lowercase()));
        assert_eq!(titles, listed, "{words}");
        assert!(text.contains("\nkubebale build\n") || text.contains("  kubebale build\n"));
    }
}

#[test]
fn every_flag_has_help() {
    for command in kubebale::command_line().get_subcommands() {
        for argument in command.get_arguments() {
            assert!(
                argument.get_help().is_some(),
                "{command}: {}",
                argument.get_id()
            );
        }
    }
}

#[test]
fn every_example_parses_as_a_shell_splits_it() {
    let project = Project::empty();
    project.write("operator.pub", "ssh-ed25519 AAAA me");
    for command in command_names() {
        let examples = examples(&command);
        assert_eq!(
            examples.is_empty(),
            WITHOUT_EXAMPLE.contains(&&*command),
            "{command}"
        );
        for example in examples {
            let script = format!("kubebale() {{ printf '%s\\n' kubebale \"$@\" >&2; }}; {example}");
            let words = project.sh(&script).err;
            if let Err(error) = kubebale::command_line().try_get_matches_from(words.lines()) {
                panic!("{example}: {error}");
            }
        }
    }
}

/// The others need hosts, a registry or Kubernetes' programs.
#[test]
fn the_examples_for_a_workstation_run() {
    let project = Project::empty();
    let run_examples = |commands: &str| {
        for example in commands.split(' ').flat_map(examples) {
            let done = project.sh(&example);
            assert!(done.passed(), "{example}\n{}", done.err);
        }
    };
    run_examples("init");
    // The add-on's chart would need helm.
    project.write("cluster.toml", MINIMAL.replace("demo", "single-node"));
    project
        .append("[users.ci]\ngroups = [\"deployers\"]\nvalidity = \"90d\"")
        .ssh_key("release-key")
        .ssh_key("operator")
        .sh(r#"echo "me $(cat release-key.pub)" > allowed_signers"#)
        .ok();
    run_examples("check explain images fetch build diff inspect render sign verify seal export");
    project.sh("cp -r result old").ok();
    run_examples("renew build delta patch csr rotate completions");
}
