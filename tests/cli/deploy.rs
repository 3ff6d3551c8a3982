//! What `deploy` decides before any host answers. tests/e2e has the rest.

use crate::common::*;

/// Runs `deploy` with an `ssh` that notes its arguments, and reaches nothing.
fn deploy(project: &Project, words: &str) -> Done {
    let ssh = "#!/bin/sh\nprintf '%s\\n' \"$@\" >> calls; echo 'No route to host' >&2; exit 255\n";
    project.write("bin/ssh", ssh);
    project.sh(&format!(
        "chmod +x bin/ssh; PATH=$PWD/bin:$PATH kubebale deploy {words}"
    ))
}

#[test]
fn hosts_that_do_not_answer_are_named_and_stop_the_run() {
    let pool = "[pools.general]\nserving-certs = 'approver'";
    let project = Project::with(&format!("ssh = ' core@cp.example:2222 '\n{WORKER}{pool}"));
    let done = deploy(project.build(), "--yes --json --host general=fd00::31");
    let report: Json = serde_json::from_str(&done.out).unwrap();
    done.refused("cp-1: SSH to ssh://core@cp.example:2222 fails: No route to host");
    assert_eq!(report["changed"], false);
    for (index, name) in ["cp-1", "w-1", "fd00::31"].into_iter().enumerate() {
        assert_eq!(report["nodes"][index]["name"], name);
        assert_eq!(report["nodes"][index]["state"], "unreachable");
    }
    assert!(project.read("calls").contains("--\n10.0.0.21\n"));
}

#[test]
fn a_destination_is_never_an_option_or_a_command() {
    for text in [
        "-oProxyCommand=x",
        "a b",
        "a;b",
        "$(x)",
        "-l@host",
        "me@-F",
        "@host",
        "me\\@host",
        "a\\\\b@host",
        "host\\name",
        "me%20x@host",
        "ssh://%2DF@host:22",
        "ssh://me%3Bid@host:22",
        "ssh://me;x=y@host:22",
        "host:0",
        "host:65536",
        "[-F]",
        "me@[fd00::1]:22",
        "",
    ] {
        Project::with(&format!("ssh = '{text}'"))
            .run("check")
            .refused("no SSH destination");
        let done = run(Project::empty()
            .command(KUBEBALE)
            .args(["deploy", &format!("--host=pool={text}")]));
        assert_eq!(done.code, Some(2), "{text}");
    }
}

#[test]
fn a_result_that_is_partial_damaged_or_unsigned_reaches_no_host() {
    let project = Project::with(WORKER);
    deploy(&project, "").refused("has no index.json");
    project.build().sh("kubebale build --public --out public; kubebale build --only '*cp-1' --only '*base*' --out some").ok();
    deploy(&project, "public").refused("build it whole");
    deploy(&project, "some").refused("lacks node-w-1");
    deploy(&project, "--host general=a").refused("has no pool \"general\"");
    deploy(project.write("signers", ""), "--signers signers").refused("cannot trust");
    project
        .sh("cp result/*-node-cp-1-* result/*-node-w-1-*")
        .ok();
    deploy(&project, "").refused("is not what index.json lists");
    assert!(!project.path("calls").exists());
}

/// `ssh -G` prints what it has understood, and connects to nothing.
#[test]
fn openssh_reads_a_destination_as_it_was_meant() {
    let cases = [
        (r"DOMAIN\user@h", r"DOMAIN\user h 22"),
        (r"DOMAIN\user@h:2222", r"DOMAIN\user h 2222"),
        ("u+x@h", "u+x h 22"),
        ("ssh://u+x@h:2222", "u+x h 2222"),
        ("ssh://u%2bx@h", "u+x h 22"),
        ("user@corp.example@h", "user@corp.example h 22"),
        ("user@corp.example@h:2222", "user@corp.example h 2222"),
        ("ssh://u%40corp.example@h:2222", "u@corp.example h 2222"),
        ("ssh://u@[fd00::1]", "u fd00::1 22"),
        ("u@fd00::1", "u fd00::1 22"),
    ];
    let project = Project::with("");
    for (text, meant) in cases {
        project.write("cluster.toml", format!("{MINIMAL}ssh = '{text}'\n"));
        deploy(project.write("calls", "").build(), "--dry-run").refused("No route to host");
        let calls = project.read("calls");
        let given = calls.lines().skip_while(|word| *word != "--").nth(1);
        let read = run(project
            .command("ssh")
            .args(["-G", "-F", "none", "--"])
            .args(given))
        .ok();
        let setting = |name: &str| {
            read.lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
        };
        assert_eq!(
            ["user ", "hostname ", "port "].map(setting).join(" "),
            meant,
            "{text}"
        );
    }
}

#[test]
fn a_password_in_a_destination_is_refused_and_never_shown() {
    for text in [
        "ssh://u:hunter2@h",
        "u:hunter2@h:22",
        "ssh://u:a b=@hunter2@h:22",
    ] {
        let (in_spec, plain) = (Project::with(&format!("ssh = '{text}'")), Project::with(""));
        for done in [
            in_spec.run("check"),
            in_spec.run("check --json"),
            plain.sh(&format!("kubebale check --set 'nodes.cp-1.ssh={text}'")),
            plain.sh(&format!("kubebale deploy --host 'general={text}'")),
            plain.sh(&format!("kubebale deploy '--host=general={text}'")),
        ] {
            let said = format!("{}{}", done.out, done.err);
            assert!(!done.passed() && said.contains("hold a password"), "{said}");
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
}

/// Signs `result` for `signers`, and seals it into `sealed`.
fn signed_and_sealed() -> Project {
    let project = Project::with(WORKER);
    let script = r#"echo "a@example.com $(cat key.pub)" > signers
        kubebale sign result --key key; kubebale seal --out sealed --to "$(cat key.pub)""#;
    project.ssh_key("key").build().sh(script).ok();
    project
}

const SEALED_DRY_RUN: &str = "sealed --signers signers --dry-run";

#[test]
fn a_signed_and_sealed_result_is_followed_until_an_address_is_edited() {
    let project = signed_and_sealed();
    deploy(&project, SEALED_DRY_RUN).refused("No route to host");
    assert!(project.read("calls").contains("--\n10.0.0.11\n"));

    project.sh(r#"rm calls; sed -i 's/"address":"10.0.0.11"/"address":"10.9.9.9"/' sealed/sealed.json"#).ok();
    deploy(&project, SEALED_DRY_RUN).refused("cannot trust");
    assert!(!project.path("calls").exists());
}

#[test]
fn an_index_that_is_edited_to_match_an_edited_address_reaches_no_host() {
    let project = signed_and_sealed();
    let read = |file: &str| serde_json::from_str::<Json>(&project.read(file)).unwrap();
    let (mut sealed, mut index) = (read("sealed/sealed.json"), read("sealed/index.json"));
    sealed["outputs"]["node-cp-1"]["address"] = "10.9.9.9".into();
    let hash = crate::seal::outline_sha256(&sealed["outputs"]["node-cp-1"]);
    project.write("sealed/sealed.json", sealed.to_string());
    // Without a hash, it poses as the index of an earlier release.
    for outline in [hash.into(), Json::Null] {
        index["outputs"]["node-cp-1"]["outline"] = outline;
        project.write("sealed/index.json", index.to_string());
        deploy(&project, SEALED_DRY_RUN).refused("cannot trust");
        assert!(!project.path("calls").exists());
    }
}

#[test]
fn what_ssh_says_survives_a_byte_that_is_not_utf_8() {
    let project = Project::with("");
    let ssh = "#!/bin/sh\nprintf 'Zugriff verweigert f\\374r root' >&2; exit 255\n";
    project.build().write("bin/ssh", ssh);
    project
        .sh("chmod +x bin/ssh; PATH=$PWD/bin:$PATH kubebale deploy --dry-run")
        .refused("fails: Zugriff verweigert f\u{fffd}r root");
}
