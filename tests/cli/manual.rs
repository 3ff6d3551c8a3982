//! The manual's examples are run, or where they need a node, at least parsed.

use crate::common::*;

/// Each fenced block of a language, with its page.
fn blocks(language: &str) -> Vec<(String, String)> {
    let pages = Project::empty()
        .sh(&format!("ls {ROOT}/README.md {ROOT}/docs/*.md {ROOT}/docs/*/*.md"))
        .ok();
    let of_page = |page: &str| {
        let text = std::fs::read_to_string(page).unwrap();
        let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| {
            block
                .strip_prefix(&format!("{language}\n"))
                .map(str::to_owned)
        });
        fenced
            .map(|block| (page.rsplit('/').next().unwrap().to_owned(), block))
            .collect::<Vec<_>>()
    };
    pages.lines().flat_map(of_page).collect()
}

#[test]
fn the_tutorial_and_the_day_two_examples_run() {
    for page in ["tutorial.md", "day-two.md"] {
        let script: String = blocks("sh")
            .into_iter()
            .filter(|(own, block)| own == page && !block.contains("# on "))
            .map(|(_, block)| block)
            .collect();
        assert!(script.lines().count() > 3);
        Project::empty()
            .sh(&format!(
                "{}\n{script}",
                if page == "tutorial.md" {
                    ""
                } else {
                    "kubebale init; kubebale build"
                }
            ))
            .ok();
    }
}

#[test]
fn the_guide_to_baking_runs_from_an_empty_folder_to_an_update() {
    // The lab's tests have the downloads, Packer and a running clone. Here, a folder stands for the machine.
    let stand_ins = r#"packer() { mkdir root; tar -xpzf v1/*-base-* -C root; }
        kubebale() {
          case $1 in
            fetch) sed -i '/^airgap/d' cluster.toml ;;
            status) command kubebale firstboot --root root --address 10.0.0.5 root/etc/kubebale/cluster.toml
                    command kubebale "$@" --root root ;;
            update) command kubebale "$@" --root root ;;
            *) command kubebale "$@" ;;
          esac
        }
    "#;
    let own = blocks("sh")
        .into_iter()
        .filter(|(page, _)| page == "packer.md");
    let script: String = own.map(|(_, block)| block).collect();
    let project = Project::empty();
    let said = project
        .sh(&format!("{stand_ins}{script}kubebale update v2.delta"))
        .ok();
    assert!(said.contains("\"outcome\": \"installed\"") && said.contains("was installed already"));
    project
        .sh("grep -r nginx:1.29.0 root/etc/kubernetes/bootstrap; test -e image.pkr.hcl")
        .ok();
}

#[test]
fn every_spec_example_has_only_real_keys_and_values() {
    for (page, block) in blocks("toml") {
        let project = Project::new(&format!("imports = \"example.toml\"\n{MINIMAL}"));
        let found = crate::rules::broken(project.write("example.toml", block), "");
        // Examples name files and nodes that only their reader has.
        assert!(
            found
                .iter()
                .all(|rule| ["payload", "unreadable-file", "unused-image-set"]
                    .contains(&rule.as_str())),
            "{page}: {found:?}"
        );
    }
}

#[test]
fn every_command_in_the_manual_has_the_flags_that_it_is_given() {
    for (page, block) in blocks("sh") {
        for line in block
            .lines()
            .filter_map(|line| line.split('#').next()?.strip_prefix("kubebale "))
        {
            let help = Project::empty()
                .run(&format!("{} --help", line.split(' ').next().unwrap()))
                .ok();
            assert!(
                line.split(' ')
                    .filter(|word| word.starts_with("--"))
                    .all(|flag| help.contains(flag)),
                "{page}: {line}"
            );
        }
    }
}

#[test]
fn the_symptoms_that_the_manual_quotes_are_kubebales_words() {
    // These are other programs' words.
    let others = ["x509: ", "leaderelection lost", "cleaning leaked"];
    let page = std::fs::read_to_string(format!("{ROOT}/docs/guides/troubleshooting.md")).unwrap();
    let symptoms = page.lines().filter_map(|line| line.split('|').nth(1));
    let quoted: Vec<&str> = symptoms
        .flat_map(|symptom| symptom.split('`').skip(1).step_by(2))
        .filter(|words| words.contains(' ') && !others.iter().any(|other| words.starts_with(other)))
        .collect();
    assert!(quoted.len() > 10);
    for words in quoted {
        let found =
            run(std::process::Command::new("grep").args(["-rqF", words, &format!("{ROOT}/src")]));
        assert!(found.passed(), "{words}");
    }
}

#[test]
fn the_example_of_addons_runs() {
    let own = blocks("sh")
        .into_iter()
        .filter(|(page, _)| page == "addons.md");
    let script: String = own.map(|(_, block)| block).collect();
    let project = Project::with("");
    // The mock renders any chart as this one.
    project
        .with_mock_helm()
        .write(
            "served/Chart.yaml",
            "name: local-path-provisioner\nversion: 0.0.37\n",
        )
        .write(
            "served/templates/all.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
        )
        .sh(&format!("PATH=$PWD/mock:$PATH\n{script}"))
        .ok();
    let node = project.output("node-cp-1");
    assert!(node.has("etc/kubernetes/bootstrap/60-network-policy.yaml"));
}
