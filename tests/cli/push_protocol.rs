//! `push` against registries that want tokens, send uploads elsewhere, are busy or lose things.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::common::payload::image_of;
use crate::common::registry::{MockRegistry, Request, Store, reply};
use crate::common::server::Reply;
use crate::common::*;
use crate::push::{LOCAL, project};

const BASIC: &str = "Basic dTpw";

/// Two images that share a layer.
fn siblings() -> Project {
    let project = Project::with(LOCAL);
    for name in ["a", "b"] {
        let image = image_of(
            &format!("r.example/{name}:1"),
            &[b"shared".to_vec(), name.into()],
        );
        project.write(&format!("images/amd64/{name}.tar"), image);
    }
    project.build();
    project
}

fn push(project: &Project, registry: &MockRegistry) -> Done {
    project.push(&format!("--json --to {}", registry.host))
}

fn is_upload(request: &Request) -> bool {
    request.method == "PUT" && request.url.path().contains("/blobs/")
}

/// A token is its scopes, and the challenge names none.
fn with_tokens(store: &mut Store, request: &Request, most_scopes: usize) -> Reply {
    let Some((repository, ..)) = request.parts() else {
        let scopes = request.query("scope");
        let repositories = BTreeSet::from_iter(scopes.iter().map(|it| it.split(':').nth(1)));
        return match request.login() == BASIC && repositories.len() <= most_scopes {
            true => reply(200, "", &json!({ "token": scopes.join(" ") }).to_string()),
            false => reply(401, "", ""),
        };
    };
    let granted = Vec::from_iter(request.login().split(' '));
    let mut needed = vec![format!("repository:{repository}:pull,push")];
    needed.extend(
        request
            .query("from")
            .iter()
            .map(|it| format!("repository:{it}:pull")),
    );
    if needed.iter().all(|scope| granted.contains(&scope.as_str())) {
        return store.answer(request);
    }
    let realm = request.url.join("/token").unwrap();
    reply(
        401,
        &format!("WWW-Authenticate: Bearer realm=\"{realm}\"\r\n"),
        "",
    )
}

#[test]
fn a_token_covers_the_push_and_the_mount_or_else_the_blob_is_sent_again() {
    let project = siblings();
    for (most_scopes, mounted) in [(2, 1), (1, 0)] {
        let registry = MockRegistry::with(move |store, it| with_tokens(store, it, most_scopes));
        push(&project, &registry).refused(&format!("docker login {}", registry.host));
        let report = push(project.docker_login(&registry.host, "u", "p"), &registry).json();
        assert_eq!(report["blobs"]["mounted"], mounted);
        assert_eq!(registry.tags(), ["a:1", "b:1"]);
    }
}

#[test]
fn another_host_gets_the_upload_and_not_the_login() {
    let project = project("", &["r.example/a:1"]);
    for is_redirect in [false, true] {
        let shared = Arc::<Mutex<Store>>::default();
        let behind = shared.clone();
        let storage = MockRegistry::with(move |_, request| behind.lock().unwrap().answer(request));
        let elsewhere = storage.host.clone();
        let registry = MockRegistry::with(move |_, request| {
            let path = &request.url[url::Position::BeforePath..];
            if request.login() != BASIC {
                reply(401, "WWW-Authenticate: Basic realm=\"a\"\r\n", "")
            } else if request.method == "POST" && !is_redirect {
                reply(
                    202,
                    &format!("Location: http://{elsewhere}{path}one?state=a%3D\r\n"),
                    "",
                )
            } else if is_upload(request) || request.method == "HEAD" {
                reply(307, &format!("Location: http://{elsewhere}{path}\r\n"), "")
            } else {
                shared.lock().unwrap().answer(request)
            }
        });
        push(project.docker_login(&registry.host, "u", "p"), &registry).ok();
        let requests = &storage.store().requests;
        assert_eq!(requests.iter().filter(|it| is_upload(it)).count(), 2);
        assert!(requests.iter().all(|it| it.login().is_empty()));
    }
}

#[test]
fn a_busy_registry_is_asked_again_and_gets_no_blob_twice() {
    let mut seen = BTreeSet::new();
    let registry = MockRegistry::with(move |store, request| {
        if !seen.insert((request.method.clone(), is_upload(request))) {
            return store.answer(request);
        }
        if is_upload(request) {
            store.answer(request);
        }
        reply(503, "", "")
    });
    push(&project("", &["r.example/a:1"]), &registry).ok();
    assert_eq!(registry.tags(), ["a:1"]);
    assert_eq!(
        registry
            .store()
            .requests
            .iter()
            .filter(|it| is_upload(it))
            .count(),
        2
    );
}

#[test]
fn a_refusal_gives_the_registrys_reason_and_a_lost_tag_is_no_success() {
    let project = project("", &["r.example/a:1"]);
    let is_tag = |request: &Request| request.method == "PUT" && request.url.path().ends_with("/1");
    let immutable = r#"{"errors":[{"code":"TAG_INVALID","message":"immutable\u001b"}]}"#;
    for (is_for_tag, status, body, mention) in [
        (false, 413, "<html>", "raise the limit"),
        (true, 400, immutable, "(TAG_INVALID: immutable)"),
        (true, 201, "", "serves something else"),
    ] {
        let registry = MockRegistry::with(move |store, request| {
            let is_hit = if is_for_tag {
                is_tag(request)
            } else {
                is_upload(request)
            };
            if is_hit {
                reply(status, "", body)
            } else {
                store.answer(request)
            }
        });
        let done = push(&project, &registry);
        assert!(
            done.code == Some(1) && done.out.contains(mention),
            "{done:?}"
        );
        assert_eq!(project.sh("ls -A tmp").ok(), "");
    }
}

#[test]
fn a_repository_that_refuses_gives_its_reason_and_stops_no_other() {
    let registry = MockRegistry::with(|store, request| match request.parts() {
        _ if request.login().is_empty() => {
            reply(401, "WWW-Authenticate: Basic realm=\"r\"\r\n", "")
        }
        Some(("full", ..)) if is_upload(request) => reply(
            403,
            "",
            r#"{"errors":[{"code":"DENIED","message":"over the quota"}]}"#,
        ),
        _ => store.answer(request),
    });
    let project = crate::push::project("", &["example.com/full:1", "example.com/roomy:1"]);
    project.docker_login(&registry.host, "u", "p");
    let done = project.push(&format!("--to {}", registry.host));
    done.refused("over the quota");
    assert_eq!(registry.tags(), ["roomy:1"]);
}

#[test]
fn a_login_never_goes_through_a_proxy_in_plain_http() {
    let proxy =
        MockRegistry::with(|_, _| reply(401, "WWW-Authenticate: Basic realm=\"r\"\r\n", ""));
    let registry = MockRegistry::start();
    let project = siblings();
    project
        .docker_login(&registry.host, "u", "p")
        .sh(&format!(
            "env -i PATH=\"$PATH\" DOCKER_CONFIG=docker HTTP_PROXY=http://{} kubebale push --to {}",
            proxy.host, registry.host
        ))
        .refused("NO_PROXY");
    assert!(proxy.store().requests.is_empty());
}
