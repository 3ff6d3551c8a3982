//! The manual's examples are run, or where they need a node, at least parsed.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::common::manual::Page;
use crate::common::*;

/// Each fenced block of a language, with the path of its page.
fn blocks(language: &str) -> Vec<(String, String)> {
    let of_page = |page: Page| {
        let blocks = page.blocks(language).into_iter();
        blocks.map(move |block| (page.path.clone(), block))
    };
    manual::pages().into_iter().flat_map(of_page).collect()
}

/// The target of each link on a page, except for those that lead out of the repository.
fn links(page: &Page) -> Vec<String> {
    let link = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    let targets = page.prose().flat_map(|(_, line)| link.captures_iter(line));
    let targets = targets.map(|found| found[1].to_owned());
    targets.filter(|target| !target.contains("://")).collect()
}

/// The anchor that GitHub gives to a heading.
fn anchor(title: &str) -> String {
    let mut anchor = title.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
    anchor
}

/// Whether a link on the page at `from` leads to a file, and to a heading if it names one.
fn resolves(from: &str, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => PathBuf::from(from),
        _ => Path::new(from).parent().unwrap().join(file),
    };
    let has_heading = || {
        let page = manual::page(target.to_str().unwrap());
        page.headings().any(|it| anchor(it.title) == wanted)
    };
    Path::new(ROOT).join(&target).exists() && (wanted.is_empty() || has_heading())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    assert!(resolves("docs/concepts.md", "../README.md#limits"));
    assert!(!resolves("README.md", "#absent") && !resolves("README.md", "absent.md"));
    let mut broken = Vec::new();
    for page in [manual::pages(), vec![manual::page("CHANGELOG.md")]].concat() {
        let dead = links(&page).into_iter();
        let dead = dead.filter(|link| !resolves(&page.path, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.path)));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_the_code_names_exists() {
    let search = format!(
        "cd '{ROOT}'; grep -rhoE 'docs/[a-z/-]+\\.md(#[a-z0-9-]+)?' src addons bundles monitoring"
    );
    let named = Project::empty().sh(&search).ok();
    let broken = Vec::from_iter(named.lines().filter(|it| !resolves("README.md", it)));
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readmes_index_lists_every_page() {
    let listed = links(&manual::page("README.md").section("Manual"));
    let mut missing = Vec::from_iter(manual::pages().into_iter().map(|page| page.path));
    missing.retain(|path| path != "README.md" && !listed.contains(path));
    assert!(missing.is_empty(), "{missing:#?}");
}

#[test]
fn every_page_has_one_title() {
    for page in manual::pages() {
        let titles = page.headings().filter(|heading| heading.level == 1);
        assert_eq!(titles.count(), 1, "{}", page.path);
    }
}

#[test]
fn the_examples_of_export_and_inspect_run_twice() {
    let page = manual::page("docs/guides/shipping.md");
    let sections = ["User data", "A user's kubeconfig", "Inspecting a result"];
    let script = sections.map(|title| page.section(title).script()).concat();
    let project = Project::with(
        "[network]\ncni = \"none\"\n[pools.general]\nserving-certs = \"unverified\"\n[users.ci]\ngroups = \"ci\"",
    );
    project.build().sh(&script.repeat(2)).ok();
    assert!(project.read("seed/user-data").starts_with("#cloud-config"));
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
    let page = manual::page("docs/guides/charts.md");
    let script = page.section("Add-ons").script();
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
