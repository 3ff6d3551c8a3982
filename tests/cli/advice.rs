//! A command that a message advises works when it is pasted.

use regex::Regex;

use crate::common::payload::{containerd_release, plugins_release, program};
use crate::common::server::{Reply, Server};
use crate::common::*;

const FOLDER: &str = "my 'first' cluster";
const QUOTED_FOLDER: &str = "\"my 'first' cluster\"";
const CONFIG: &str = r#"{"os":"linux","architecture":"amd64"}"#;
const LAYER: &str = "a layer";

/// Answers for Kubernetes' download server, GitHub and the registries.
fn upstream(path: &str, _: &str) -> Reply {
    let file = |path: &str| match path {
        _ if path.contains("/containerd/") => containerd_release("amd64"),
        _ if path.contains("/plugins/") => plugins_release("amd64"),
        _ => program("amd64"),
    };
    let blob =
        |text: &str| json!({ "digest": format!("sha256:{}", sha256(text)), "size": text.len() });
    let body = match path {
        _ if path.contains("/manifests/") => {
            json!({ "config": blob(CONFIG), "layers": [blob(LAYER)] })
                .to_string()
                .into()
        }
        _ if path.ends_with(&sha256(CONFIG)) => CONFIG.into(),
        _ if path.ends_with(&sha256(LAYER)) => LAYER.into(),
        _ if path.ends_with("runc.sha256sum") => {
            format!("{}  runc.amd64", sha256(file(path))).into()
        }
        _ if path.contains(".sha256") => sha256(file(path)).into(),
        _ => file(path),
    };
    (200, String::new(), body)
}

/// A workstation on which the network, helm and ssh are mocks.
struct Workstation {
    project: Project,
    proxy: Server,
}

impl Workstation {
    fn new() -> Self {
        let project = Project::empty();
        project
            .certificate("tls", &["dl.k8s.io", "github.com", "registry.k8s.io", "registry-1.docker.io"], 2200)
            .with_mock_helm()
            .write("served/templates/all.yaml", "")
            .sh("printf '#!/bin/sh\\necho the mock ssh ran >&2; exit 255' > mock/ssh; chmod +x mock/ssh")
            .ok();
        let proxy = Server::connect_proxy(&Server::tls(&project, upstream));
        Self { project, proxy }
    }

    fn paste(&self, command: &str) -> Done {
        self.project.sh(&format!(
            "unset NO_PROXY no_proxy https_proxy ALL_PROXY all_proxy
             export PATH=$PWD/mock:$PATH HTTPS_PROXY=http://{} SSL_CERT_FILE=tls.crt DOCKER_CONFIG=docker
             {command}",
            self.proxy.host
        ))
    }

    /// Runs `init`, what it advises, and what that advises in turn.
    fn follow_init(&self, flags: &str) {
        let output = self
            .paste(&format!("kubebale init {QUOTED_FOLDER} {flags}"))
            .ok();
        // An appliance's base would otherwise hold the whole of this test's kubebale.
        let spec = format!("{FOLDER}/cluster.toml");
        if self.project.path(&spec).exists() {
            let text = self.project.read(&spec);
            let text = text.replace(
                "# [payload.binaries]\n# kubebale",
                "[payload.binaries]\nkubebale",
            );
            self.project
                .write(&spec, text)
                .write(&format!("{FOLDER}/dist/kubebale"), "#!/bin/sh\n");
        }
        let (_, commands) = output.split_once("then run: ").unwrap();
        let done = self.paste(commands);
        assert!(done.passed(), "{flags}: {commands}{}", done.err);
        for unpack in done.out.lines().filter(|line| line.starts_with("  tar ")) {
            let unpack = unpack.replace("-C /", "-C ../../host");
            self.paste(&format!(
                "mkdir -p host; cd {QUOTED_FOLDER}/result; {unpack}"
            ))
            .ok();
        }
        if done.out.contains("To install") {
            self.paste(&advised(&done.out, "deploy"))
                .refused("the mock ssh ran");
        }
    }
}

/// Returns the first command of this name that stands between backticks.
#[track_caller]
fn advised(message: &str, name: &str) -> String {
    let command = Regex::new(&format!("`(kubebale {name}[^`]*)`")).unwrap();
    let found = command.captures(message);
    found.unwrap_or_else(|| panic!("no {name} in {message}"))[1].to_owned()
}

fn choices_of_init(flag: &str) -> Vec<String> {
    let cli = kubebale::command_line();
    let mut flags = cli.find_subcommand("init").unwrap().get_arguments();
    let values = flags
        .find(|it| it.get_id() == flag)
        .unwrap()
        .get_possible_values();
    values.iter().map(|it| it.get_name().to_owned()).collect()
}

#[test]
fn each_template_leads_to_a_result() {
    for template in choices_of_init("template") {
        let workstation = Workstation::new();
        // The second time, the spec exists.
        for _ in 0..2 {
            workstation.follow_init(&format!("--template {template}"));
        }
    }
}

#[test]
fn each_template_leads_to_a_result_with_every_addon_and_a_secret_elsewhere() {
    let addons = choices_of_init("addon").join(",");
    for template in choices_of_init("template") {
        Workstation::new().follow_init(&format!(
            "--template {template} --addon {addons} --secret-out 'the secret'"
        ));
    }
}

#[test]
fn a_refusal_advises_a_command_for_the_same_spec_and_flags() {
    let workstation = Workstation::new();
    for specs in ["'site c'", "'site d' 'site e'"] {
        for site in specs.split('\'').filter(|site| site.starts_with("site")) {
            let spec = MINIMAL.replace("demo", &site.replace(' ', "-"));
            workstation
                .project
                .write(&format!("{site}/cluster.toml"), spec);
        }
        let build = format!("kubebale build {specs} --set payload.airgap=true --cache 'my cache'");
        let refusal = workstation.paste(&build).refused("lacks kubelet");
        for cure in ["init", "fetch"] {
            workstation.paste(&advised(&refusal, cure)).ok();
        }
        workstation.paste(&build).ok();
    }
}

#[test]
fn each_step_of_a_rotation_advises_the_next() {
    let project = Project::empty();
    project
        .sh("kubebale init 'a b' --secret-out old; kubebale build 'a b' --secret-file old")
        .ok();
    let mut output = project
        .sh("kubebale rotate 'a b' --secret-file old --secret-out new")
        .ok();
    for step in ["Step 2", "Step 3"] {
        project.sh("kubebale build 'a b' --secret-file new").ok();
        output = project.sh(&advised(&output, "rotate")).ok();
        assert!(output.starts_with(step), "{output}");
    }
}

#[test]
fn advice_repeats_no_secret() {
    let project = Project::with("[payload]\nairgap = true");
    let refusal = project
        .run("build --init --set cluster.release=1.0.0 --set api-server.args.password=abc")
        .refused("kubebale fetch");
    assert_eq!(
        advised(&refusal, "fetch"),
        "kubebale fetch --set cluster.release=1.0.0 --set KEY=VALUE"
    );
}

#[test]
fn a_build_for_image_based_hosts_advises_an_export() {
    let project =
        Project::with("[host]\nlayout = \"usr\"\n[payload.binaries]\nkubebale = \"kubebale\"");
    let output = project
        .write("kubebale", "#!/bin/sh\n")
        .sh("kubebale build --init --out 'my result'")
        .ok();
    assert!(!output.contains("tar -xzf"), "{output}");
    let export = output
        .lines()
        .find(|line| line.starts_with("  kubebale export"));
    project.sh(export.unwrap()).ok();
}

#[test]
fn every_command_that_the_source_quotes_exists_with_its_flags() {
    use clap::error::ErrorKind;

    let cli = kubebale::command_line();
    let names = Vec::from_iter(cli.get_subcommands().map(|it| it.get_name())).join("|");
    let quoted = Regex::new(&format!(
        r"([Rr]un )?`(?:kubebale ([^`]+)|((?:{names}) --[^`]+))`"
    ))
    .unwrap();
    let [continuation, placeholder] = [r"\\\n\s*", r"\{\w*\}"].map(|it| Regex::new(it).unwrap());
    let (mut count, mut faults) = (0, Vec::new());
    for path in glob::glob(&format!("{ROOT}/src/**/*.*")).unwrap().flatten() {
        let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
        let text = continuation.replace_all(&text, "");
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        for found in lines.flat_map(|line| quoted.captures_iter(line)) {
            let words = found.get(2).or(found.get(3)).unwrap().as_str();
            // The words of the code that completes advice are no advice.
            if words.contains('"') || words.starts_with('{') {
                continue;
            }
            let words = placeholder.replace_all(words, "X");
            let words = words.split(' ').take_while(|word| *word != ">");
            let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
            let parsed = cli
                .clone()
                .no_binary_name(true)
                .try_get_matches_from(&words);
            let is_to_be_run = found.get(1).is_some() && found.get(2).is_some();
            let is_fault = |error: &clap::Error| match error.kind() {
                ErrorKind::InvalidSubcommand => true,
                // A placeholder may stand for flags.
                ErrorKind::UnknownArgument => !error.to_string().contains("'X'"),
                ErrorKind::MissingRequiredArgument => is_to_be_run,
                _ => false,
            };
            faults.extend(
                parsed
                    .err()
                    .filter(is_fault)
                    .map(|error| format!("{}: {}\n{error}", path.display(), &found[0])),
            );
            count += 1;
        }
    }
    assert!(count > 80, "only {count} commands were found");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
