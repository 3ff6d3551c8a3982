//! Input that is easy to misread.

use crate::common::server::Server;
use crate::common::*;

const SCRIPT: &str = "#!/bin/sh\necho a\necho b\n";

/// Each way in which a user's script reaches a node, with the output that holds it.
const ROUTES: [(&str, &str); 3] = [
    ("[payload.binaries]\nh = 'h.sh'", "base-control-plane-amd64"),
    ("[files.'/usr/local/bin/h']\nsource = 'h.sh'", "node-cp-1"),
    (
        "[files.'/usr/local/bin/h']\nsource = 'h.sh'\nbase = true",
        "base-control-plane-amd64",
    ),
];

#[test]
fn a_script_is_shipped_so_that_it_runs_however_it_was_saved() {
    let crlf = SCRIPT.replace('\n', "\r\n");
    let inner_crlf = "#!/bin/sh\ncat <<END\nHELO\r\nEND\n";
    for (saved, shipped) in [
        (&*crlf, SCRIPT),
        (&format!("\u{feff}{SCRIPT}"), SCRIPT),
        (&format!("\u{feff}{crlf}"), SCRIPT),
        (&SCRIPT.replacen('\n', "\r\n", 2), SCRIPT),
        (inner_crlf, inner_crlf),
    ] {
        for (spec, output) in ROUTES {
            let project = Project::with(spec);
            let tree = project.write("h.sh", saved).build().output(output);
            assert_eq!(tree.text("usr/local/bin/h"), shipped, "{spec} {saved:?}");
        }
    }
    let server = Server::start(move |_, _| (200, String::new(), crlf.clone().into()));
    let project = Project::with(&format!(
        "[payload.binaries]\nh = 'http://{}/h'",
        server.host
    ));
    project.run("init").ok();
    project.fetch("", &[]).ok();
    let base = project.build().output("base-control-plane-amd64");
    assert_eq!(base.text("usr/local/bin/h"), SCRIPT);
}

#[test]
fn a_script_that_cannot_be_mended_is_refused_with_the_cause() {
    for (saved, cause) in [
        (&b"\xff\xfe#\0!\0/\0"[..], "UTF-16"),
        (b"#!/bin/sh\recho a\r", "carriage return alone"),
        (b"#!/bin/sh\r\nexit\r\n\x1f\x8b\0\r\n", "binary data"),
    ] {
        for (spec, _) in ROUTES {
            Project::with(spec)
                .write("h.sh", saved)
                .run("check")
                .refused(cause);
        }
    }
}

/// Each template is the file `/tN`, where N is its position.
fn with_templates<'a>(texts: impl Iterator<Item = &'a str>) -> Project {
    let files = texts.enumerate().map(|(number, text)| {
        format!("[files.'/t{number}']\ntemplate = true\ncontent = '''{text}'''\n")
    });
    Project::with(&files.collect::<String>())
}

#[test]
fn a_typo_in_a_template_is_an_error_by_every_route() {
    for text in [
        "{{ [node.adress] | tojson }}",
        "{{ {'a': {'b': [adress]}} | tojson }}",
        "{{ [node['adress']] }}",
        "{{ (role, node.adress) | join(',') }}",
        "{{ [node.adress] ~ '' }}",
        "{{ [node.adress] | length }}",
        "{{ dict(a=node.adress) | tojson }}",
        "{{ node.adress | pprint }}",
        "{{ node.adress | int }}",
        "{{ '%s' | format(node.adress) }}",
        "{{ node.addresses | join(node.adress) }}",
        "{{ [node | attr('adress')] }}",
        "{{ [node.adress if true else 1] }}",
        "{{ [false or node.adress] }}",
        "{{ [node.x | default(node.adress)] }}",
        "{{ role[node.adress:] }}",
        "{{ node.adress is none }}",
        "{{ role is eq node.adress }}",
        "{% set a = node.adress %}{{ [a] | tojson }}",
        "{% macro m(a=1) %}{{ a }}{% endmacro %}{{ m(node.adress) }}",
        "{% for a in [node.adress] %}x{% endfor %}",
        "{{ control_plane | map(attribute='adress') | list | tojson }}",
        "{{ control_plane | map(attribute='adress') | join(',') }}",
        "{{ control_plane | map('attr', 'adress') }}",
        "{{ control_plane | join(',', attribute='adress') }}",
        "{{ control_plane | selectattr('adress') | list }}",
        "{{ control_plane | sort(attribute='name, adress') }}",
        "{{ control_plane | groupby('adress') }}",
    ] {
        let done = with_templates([text].into_iter()).run("check");
        assert!(
            done.code == Some(1) && done.err.contains("undefined value"),
            "{text}: {done:?}"
        );
    }
    with_templates(["é {{ [role] }}\n{{ [role, node.vars.nic] | tojson }}"].into_iter())
        .run("check")
        .refused("line 2 of the template fails: undefined value at `node.vars.nic`");
}

#[test]
fn a_template_may_ask_for_what_is_optional() {
    let cases = [
        ("{{ [node.x | default(1), none] | tojson }}", "[1,null]"),
        ("{{ node.x | default(node.y) | d('z') | upper }}", "Z"),
        (
            "{% set a = node.x %}{{ 'y' if a is defined else 'n' }}",
            "n",
        ),
        (
            "{{ [node.x, role] | select('defined') | first }}",
            "control-plane",
        ),
        (
            "{{ control_plane | map(attribute='x') | select('defined') | list }}",
            "[]",
        ),
        (
            "{{ control_plane | map(attribute='x', default=1) | sum }}",
            "1",
        ),
        (
            "{{ control_plane | selectattr('x', 'defined') | list }}",
            "[]",
        ),
        (
            "{{ control_plane | sort(attribute='name') | join(',', attribute='address') }}",
            "10.0.0.11",
        ),
        ("{% set a = 'x' if false %}<{{ a | upper }}>", "<>"),
        (
            "{{ 1 if role is eq node.role and (node).name is not in(control_plane[0].addresses) }}",
            "1",
        ),
        (
            "{% filter upper | replace('A', role[0]) %}a{% endfilter %}",
            "c",
        ),
        (
            "{{ [-cluster.api_port, (node.addresses | first)[:2]] | join }}",
            "-644310",
        ),
    ];
    let node = with_templates(cases.iter().map(|(text, _)| *text)).node();
    for (number, (text, expected)) in cases.iter().enumerate() {
        assert_eq!(node.text(&format!("t{number}")), *expected, "{text}");
    }
}
