//! `fetch` over TLS: proxies, logins, busy servers and broken downloads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::common::server::{Reply, Server};
use crate::common::tls::header;
use crate::common::*;

const TOOL: &[u8] = b"#!/bin/sh\necho a tool that comes in several pieces\n";
const CONFIG: &str = r#"{"os":"linux","architecture":"amd64"}"#;

fn project() -> Project {
    let project = Project::with("");
    project
        .certificate("tls", &["127.0.0.1", "localhost"], 2200)
        .run("init")
        .ok();
    project
}

fn fetch(project: &Project, env: &[(&str, &str)]) -> Done {
    let helpers = project.path("bin").display().to_string();
    project.fetch(
        "",
        &[&[("SSL_CERT_FILE", "tls.crt"), ("PATH", &helpers)], env].concat(),
    )
}

fn reply(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Reply {
    (status, headers.to_owned(), body.as_ref().to_vec())
}

/// A project that wants `TOOL` from a server, which may publish its checksum.
fn with_tool(
    has_sum: bool,
    mut serve: impl FnMut(&str) -> Reply + Send + 'static,
) -> (Project, Server) {
    let project = project();
    let server = Server::tls(&project, move |path, request| match path {
        "/tool" => serve(request),
        _ if has_sum => reply(200, "", sha256(TOOL)),
        _ => reply(404, "", ""),
    });
    project.append(&format!(
        "[payload.binaries]\ntool = \"https://{}/tool\"",
        server.host
    ));
    (project, server)
}

#[track_caller]
fn assert_has_tool(project: &Project) {
    assert!(project.read("cluster.lock").contains(&sha256(TOOL)));
    assert_eq!(
        project
            .read(&format!("cache/blobs/sha256/{}", sha256(TOOL)))
            .as_bytes(),
        TOOL
    );
    assert!(project.files("cache/partial").is_empty());
}

#[test]
fn a_socks_proxy_gets_the_login_and_the_name() {
    let (project, server) = with_tool(true, |_| reply(200, "", TOOL));
    project.replace("https://127.0.0.1", "https://localhost");
    let proxy = Server::socks_proxy(&server);
    project.fetch("", &[]).refused("not trusted");
    let said =
        fetch(&project, &[("HTTPS_PROXY", "gopher://u:hunter2@127.0.0.1")]).refused("HTTPS_PROXY");
    assert!(!said.contains("hunter2"));
    fetch(
        &project,
        &[("all_proxy", &format!("socks5://u:p%40@{}", proxy.host))],
    )
    .ok();
    assert_eq!((proxy.saw("u:p@@localhost"), server.saw("GET")), (2, 2));
    assert_has_tool(&project);
}

#[test]
fn no_proxy_takes_ranges_ports_and_spaces() {
    let (project, server) = with_tool(true, |_| reply(200, "", TOOL));
    let proxy = Server::connect_proxy(&server);
    let url = format!("http://{}", proxy.host);
    for (variable, list, is_proxied) in [
        ("HTTPS_PROXY", "a.test, 127.0.0.0/8 ", false),
        ("HTTPS_PROXY", &format!("a.test {}", server.host), false),
        ("HTTPS_PROXY", "127.0.0.1:1,10.0.0.0/8,", true),
        ("HTTP_PROXY", "", false),
    ] {
        let before = proxy.saw("CONNECT");
        fetch(&project.copy(), &[(variable, &url), ("no_proxy", list)]).ok();
        assert_eq!(
            proxy.saw("CONNECT") > before,
            is_proxied,
            "{variable} {list}"
        );
    }
}

#[test]
fn retry_after_is_honoured_within_a_bound() {
    let (project, server) = with_tool(true, |_| reply(429, "Retry-After: 3600\r\n", ""));
    fetch(&project, &[]).refused("3600 seconds");
    assert_eq!(server.saw("/tool "), 1);
    let (project, _) = with_tool(true, |_| {
        reply(503, "Retry-After: Fri, 01 Jan 2100 00:00:00 GMT\r\n", "")
    });
    fetch(&project, &[]).refused("Retry-After asks for");

    // Only a lower bound, which a slow machine cannot break.
    let mut first = None;
    let (project, server) = with_tool(true, move |_| {
        match first
            .get_or_insert_with(std::time::Instant::now)
            .elapsed()
            .as_secs()
        {
            0 => reply(429, "Retry-After: 1\r\n", ""),
            _ => reply(200, "", TOOL),
        }
    });
    fetch(&project, &[]).ok();
    assert_eq!(server.saw("/tool "), 2);
}

/// Promises all that is asked for of `file`, and sends at most `most` bytes.
fn piece(file: &[u8], request: &str, most: usize) -> Reply {
    let range = header(request, "range");
    let start: usize = range.map_or(0, |range| range[6..range.len() - 1].parse().unwrap());
    let total = file.len();
    let mut headers = format!(
        "ETag: \"{}\"\r\nContent-Length: {}\r\n",
        sha256(file),
        total - start
    );
    if range.is_some() {
        headers += &format!("Content-Range: bytes {start}-{}/{total}\r\n", total - 1);
    }
    let status = if range.is_some() { 206 } else { 200 };
    reply(status, &headers, &file[start..total.min(start + most)])
}

#[test]
fn a_broken_download_goes_on_where_it_stopped() {
    let (project, server) = with_tool(true, |request| piece(TOOL, request, 20));
    fetch(&project, &[]).ok();
    assert_eq!(
        (
            server.saw("/tool "),
            server.saw("bytes=20-"),
            server.saw("bytes=40-")
        ),
        (3, 1, 1)
    );
    assert_has_tool(&project);
}

#[test]
fn a_later_run_goes_on_and_keeps_no_piece_that_does_not_fit() {
    let other = b"#!/bin/sh\nANOTHER version of that tool, which is longer too\n";
    for (has_sum, begun, requests) in [
        (true, TOOL, 3),
        (false, TOOL, 3),
        (true, other, 4),
        (false, other, 4),
    ] {
        let is_back = Arc::new(AtomicBool::new(false));
        let state = is_back.clone();
        let (project, server) = with_tool(has_sum, move |request| match header(request, "range") {
            _ if state.load(Ordering::SeqCst) => piece(TOOL, request, 100),
            None => piece(begun, request, 20),
            Some(_) => reply(404, "", ""),
        });
        fetch(&project, &[]).refused("404");
        is_back.store(true, Ordering::SeqCst);
        fetch(&project, &[]).ok();
        assert_eq!(
            (server.saw("/tool "), server.saw("bytes=20-")),
            (requests, 2)
        );
        assert_has_tool(&project);
    }
}

#[test]
fn a_server_may_ignore_or_refuse_a_range() {
    for status in [200, 416] {
        let mut is_first = true;
        let (project, _) = with_tool(true, move |request| match header(request, "range") {
            Some(_) => reply(status, "", TOOL),
            None if std::mem::take(&mut is_first) => piece(TOOL, request, 20),
            None => reply(200, "", TOOL),
        });
        fetch(&project, &[]).ok();
        assert_has_tool(&project);
    }
}

fn image(path: &str) -> Reply {
    let config = json!({ "digest": format!("sha256:{}", sha256(CONFIG)) });
    match path.contains("/blobs/") {
        true => reply(200, "", CONFIG),
        false => reply(
            200,
            "",
            json!({ "config": config, "layers": [] }).to_string(),
        ),
    }
}

/// A registry that gives `token` to a request that holds `proof`.
fn guarded(
    project: &Project,
    proof: &'static str,
    token: &'static str,
    serve: impl Fn(&str) -> Reply + Send + 'static,
) -> Server {
    Server::tls(project, move |path, request| {
        let host = header(request, "host").unwrap();
        if path.starts_with("/token") && request.contains(proof) {
            reply(200, "", json!({ "access_token": token }).to_string())
        } else if request.contains(&format!("Bearer {token}")) {
            serve(path)
        } else {
            reply(
                401,
                &format!(
                    "WWW-Authenticate: Bearer realm=\"https://{host}/token\",scope=\"{token}-scope\"\r\n"
                ),
                "",
            )
        }
    })
}

fn want_image(project: &Project, registry: &Server, docker: &Json) {
    project.append(&format!(
        "[payload.images]\napp = \"{}/app:1\"",
        registry.host
    ));
    project.write("docker/config.json", docker.to_string());
}

fn helper(project: &Project, name: &str, script: &str) {
    project.write(
        &format!("bin/docker-credential-{name}"),
        format!("#!/bin/sh\nread -r host\n{script}\n"),
    );
    project.sh("chmod +x bin/*").ok();
}

#[test]
fn a_host_behind_a_redirect_gets_its_own_token_and_no_login_of_the_first() {
    let project = project();
    let second = guarded(&project, "scope=second-scope", "second", image);
    let target = second.host.clone();
    let first = guarded(&project, "Basic dTpw", "first", move |path| {
        reply(307, &format!("Location: https://{target}{path}\r\n"), "")
    });
    want_image(
        &project,
        &first,
        &json!({ "auths": { &first.host: { "auth": "dTpw" } } }),
    );
    fetch(&project, &[]).ok();
    assert_eq!((second.saw("Bearer second"), second.saw("/token")), (2, 1));
    assert_eq!(
        (second.saw("dTpw"), second.saw("first"), first.saw("second")),
        (0, 0, 0)
    );
}

#[test]
fn a_hosts_own_helper_comes_before_the_store() {
    let project = project();
    let registry = guarded(&project, "Basic dTpw", "granted", image);
    want_image(&project, &registry, &json!({ "credsStore": "store" }));
    fetch(&project, &[]).refused("docker-credential-store cannot be run");
    helper(&project, "store", "echo hunter2; echo hunter2 >&2; exit 3");
    assert!(
        !fetch(&project, &[])
            .refused("docker-credential-store ended")
            .contains("hunter2")
    );
    let login = r#"echo '{"Username":"u","Secret":"p"}'"#;
    helper(
        &project,
        "own",
        &format!("[ \"$1 $host\" = 'get {}' ] && {login}", registry.host),
    );
    let docker = json!({ "credsStore": "store", "credHelpers": { &registry.host: "own" } });
    project.write("docker/config.json", docker.to_string());
    fetch(&project, &[]).ok();
}

#[test]
fn the_store_comes_before_an_old_password_in_the_file() {
    let project = project();
    let registry = guarded(&project, "Basic dTpw", "granted", image);
    helper(&project, "store", r#"echo '{"Username":"u","Secret":"p"}'"#);
    let auths = json!({ &registry.host: { "username": "u", "password": "old" } });
    want_image(
        &project,
        &registry,
        &json!({ "credsStore": "store", "auths": auths }),
    );
    fetch(&project, &[]).ok();
}

#[test]
fn a_damaged_docker_config_is_located_and_not_quoted() {
    let project = project();
    let registry = guarded(&project, "Basic dTpw", "granted", image);
    want_image(&project, &registry, &json!({}));
    project.write("docker/config.json", "{\n\"auth\": \"hunter2\",}");
    let message = fetch(&project, &[]).refused("not JSON: trailing comma at line 2");
    assert!(!message.contains("hunter2"));
}

#[test]
fn a_public_image_needs_no_working_helper() {
    let project = project();
    let registry = guarded(&project, "", "granted", image);
    want_image(&project, &registry, &json!({ "credsStore": "absent" }));
    fetch(&project, &[]).ok();
}

#[test]
fn an_identity_token_is_exchanged_from_a_helper_or_the_file() {
    for is_in_file in [true, false] {
        let project = project();
        let registry = guarded(&project, "refresh_token=a%2Bb", "granted", image);
        helper(
            &project,
            "store",
            r#"echo '{"Username":"<token>","Secret":"a+b"}'"#,
        );
        let docker = match is_in_file {
            true => {
                json!({ "auths": { &registry.host: { "auth": "dTo=", "identitytoken": "a+b" } } })
            }
            false => json!({ "credsStore": "store" }),
        };
        want_image(&project, &registry, &docker);
        fetch(&project, &[]).ok();
        assert_eq!(
            (registry.saw("POST /token "), registry.saw("Basic")),
            (1, 0)
        );
    }
}
