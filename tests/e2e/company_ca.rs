//! OpenSSL as the company, which signs with the manual's own lines.

use crate::common::*;
use crate::lab::turn::Turn;
use crate::lab::{self, LATEST, Sandbox};

/// A root, an issuing CA below it, and a sibling of the cluster's CAs.
pub const COMPANY: &str = "
    new='openssl req -x509 -newkey rsa:2048 -nodes -days 4000 -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign'
    $new -subj /CN=root -keyout root.key -out root.crt
    $new -subj /DC=example/CN=issuing -CA root.crt -CAkey root.key -keyout company.key -out company.crt
    $new -subj /CN=sibling -CA company.crt -CAkey company.key -keyout sibling.key -out sibling.crt
    cat root.crt >> company.crt";

pub const USERS: &str = "[users.alice]\nrevocable = true\ngroups = 'system:masters'\n\
                         [users.bob]\nrevocable = true\ngroups = 'system:masters'\n";

/// The blocks in this language with which the manual certifies a new cluster, and then rotates it.
pub fn manual(language: &str) -> Vec<String> {
    let page = manual::page("docs/guides/certificates.md");
    ["Certifying a new cluster", "Rotating to another CA"]
        .iter()
        .flat_map(|title| page.section(title).blocks(language))
        .collect()
}

fn certified(more: &str) -> Project {
    let project = lab::project(LATEST, &format!("{more}\n{}", manual("toml")[0]));
    project.sh(COMPANY).ok();
    project.sh(&manual("sh")[0]).ok();
    project
}

#[test]
fn the_manuals_procedures_run_twice_in_a_row() {
    let project = certified("");
    project.sh(&manual("sh")[0]).ok();
    let verify = "rm -rf tree; kubebale check --strict; kubebale build --check; kubebale render --node cp-1 --out tree
        cd tree/etc/kubernetes/pki; test $(grep -c BEGIN ca.crt) = 1
        for leaf in apiserver.crt etcd/server.crt; do openssl verify -x509_strict -CAfile $OLDPWD/root.crt -untrusted $leaf $leaf; done
        cat ca.crt";
    let mut seen = vec![project.sh(verify).ok()];
    for _ in 0..2 {
        project.sh(&manual("sh")[1..].concat()).ok();
        let ca = project.sh(verify).ok();
        assert!(!seen.contains(&ca));
        seen.push(ca);
    }
    for form in ["PEM", "DER"] {
        let convert = format!(
            "openssl crl2pkcs7 -nocrl -certfile etcd-ca.crt -outform {form} -out p7b; mv p7b etcd-ca.crt; kubebale build --check"
        );
        project.copy().sh(&convert).ok();
    }
}

#[test]
fn a_limit_of_the_company_that_breaks_the_cluster_is_named() {
    let project = certified("");
    for (parent, own, cause) in [
        (
            "basicConstraints=critical,CA:TRUE,pathlen:0",
            "",
            "path length of 0",
        ),
        ("nameConstraints=permitted;DNS:.example", "", "its parent"),
        (
            "extendedKeyUsage=serverAuth",
            "keyUsage=digitalSignature",
            "may not sign",
        ),
        (
            "extendedKeyUsage=serverAuth",
            "1.2.3.4=critical,DER:05:00",
            "critical extension 1.2.3.4",
        ),
    ] {
        let script = format!(
            "openssl req -x509 -key company.key -subj /CN=limited -addext '{parent}' -out limited.crt
             kubebale csr --ca etcd | openssl x509 -req -copy_extensions copy -extfile own.cnf -CA limited.crt -CAkey company.key -out etcd-ca.crt
             cat limited.crt >> etcd-ca.crt"
        );
        project.write("own.cnf", own).sh(&script).ok();
        project.run("check").refused(cause);
    }
}

#[test]
fn the_root_verifies_servers_and_admits_no_sibling_and_a_revoked_user_gets_401() {
    let project = certified(USERS);
    let cluster = Sandbox::boot(&project, &["etcd", "kube-apiserver"]);
    let issue = |issuer: &str, name: &str| {
        let script = format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /O=system:masters/CN={name} -addext basicConstraints=CA:FALSE \
             -CA {issuer}.crt -CAkey {issuer}.key -keyout me.key -out me.crt; cat {issuer}.crt company.crt >> me.crt"
        );
        project.sh(&script).ok();
    };
    let status = |stem: &str, url: &str| {
        let ask = format!(
            "curl -so /dev/null -w '%{{http_code}}' -H 'X-Remote-User: me' -H 'X-Remote-Group: system:masters' \
             --cacert root.crt --cert {stem}.crt --key {stem}.key https://10.0.0.11:{url}"
        );
        cluster.sh(&ask).out
    };
    let (api, etcd) = ("6443/api/v1/secrets", "2379/version");
    assert_eq!(
        status("/etc/kubernetes/pki/etcd/healthcheck-client", etcd),
        "200"
    );
    assert_eq!(status("/etc/kubernetes/pki/front-proxy-client", api), "200");
    for issuer in ["sibling", "company"] {
        issue(issuer, "front-proxy-client");
        assert_eq!([status("me", api), status("me", etcd)], ["401", "000"]);
    }

    let unpack = "for user in alice bob; do for part in certificate:crt key:key; do
        sed -n \"s/.*client-${part%:*}-data: //p\" users/$user.conf | tr -d '\"' | base64 -d > $user.${part#*:}; done; done";
    project.sh(unpack).ok();
    assert_eq!([status("alice", api), status("bob", api)], ["200", "200"]);
    issue("alice", "me");
    assert_eq!(status("me", api), "401");

    project.run("renew --only user-alice").ok();
    project.write(
        "cas",
        project.node().text("etc/kubernetes/pki/client-ca.crt"),
    );
    cluster
        .sh("cd /etc/kubernetes/pki; cp $OLDPWD/cas new; mv new client-ca.crt")
        .ok();
    cluster.eventually("kubectl --kubeconfig users/alice.conf get secrets 2>&1 | grep 'logged in'");
    assert_eq!([status("alice", api), status("bob", api)], ["401", "200"]);
    project
        .sh(&format!("tar -xzf result/*-admin-*; {unpack}"))
        .ok();
    assert_eq!(status("alice", api), "200");

    // A node's health reads the reload from these names.
    let named = "openssl s_client -connect 10.0.0.11:6443 < /dev/null | grep '^CN *= *kubebale-user-ca-' | grep -o '[0-9a-f]*$'";
    assert_eq!(cluster.sh(named).ok().lines().count(), 2);

    // The API server only ever adds to what it publishes for extension API servers.
    let published = "kubectl -n kube-system get configmap extension-apiserver-authentication -o 'jsonpath={.data.client-ca-file}' | grep -c BEGIN";
    cluster.eventually(&format!("test $({published}) = 4"));
    cluster
        .sh("kubectl -n kube-system delete configmap extension-apiserver-authentication")
        .ok();
    cluster.eventually(&format!("test $({published}) = 3"));
}

#[test]
fn test_judges_a_certified_cluster_without_its_secret() {
    let project = certified(USERS);
    crate::trial::equip(&project, LATEST);
    let _turn = Turn::take();
    project
        .sh("rm cluster.secret; kubebale test --programs bin")
        .ok();
}

#[test]
fn chains_of_each_kind_that_openssl_makes_are_verified() {
    let curve = |name: &str| format!("ec -pkeyopt ec_paramgen_curve:{name}");
    for (key, signing) in [
        ("rsa:2048".to_owned(), ""),
        ("rsa:2048".into(), "-sha1"),
        ("rsa:4096".into(), "-sha512"),
        ("rsa:2048".into(), "-sigopt rsa_padding_mode:pss"),
        ("rsa-pss".into(), "-sha384 -sigopt rsa_pss_saltlen:digest"),
        (curve("P-256"), ""),
        (curve("P-256"), "-sha512"),
        (curve("P-384"), ""),
        (curve("P-521"), ""),
        (curve("P-521"), "-sha512"),
        ("ed25519".into(), ""),
    ] {
        let project = Project::with(
            "[pki.ca]\nkubernetes.cert = 'certified.crt'\netcd = { cert = 'imported.crt', key = 'own.key' }",
        );
        let script = format!(
            "new='openssl req -x509 -nodes -days 4000 -addext basicConstraints=critical,CA:TRUE {signing}'
             for root in root other; do $new -newkey {key} -subj /CN=root -keyout $root.key -out $root.crt; done
             $new -newkey {key} -subj /CN=issuing -CA root.crt -CAkey root.key -keyout company.key -out company.crt
             $new -newkey rsa:2048 -subj /CN=own -CA company.crt -CAkey company.key -keyout own.key -out own.crt
             cat own.crt company.crt root.crt > imported.crt
             kubebale init; kubebale csr --ca kubernetes > request
             openssl x509 -req -in request -copy_extensions copy -days 1825 {signing} -CA company.crt -CAkey company.key -out answer.crt
             cat answer.crt company.crt root.crt > certified.crt
             kubebale build"
        );
        project.sh(&script).ok();
        for (file, own) in [("certified.crt", "answer.crt"), ("imported.crt", "own.crt")] {
            let good = project.read(file);
            let mut forged = pem::parse(project.read(own)).unwrap().into_contents();
            *forged.last_mut().unwrap() ^= 1;
            let forged = pem::encode(&pem::Pem::new("CERTIFICATE", forged));
            for bad in [
                good.replace(&project.read(own), &forged),
                good.replace(&project.read("root.crt"), &project.read("other.crt")),
            ] {
                let done = project.write(file, bad).run("check");
                assert!(
                    !done.passed() && done.err.contains("does not verify"),
                    "{key} {signing} {file}: {done:?}"
                );
            }
            project.write(file, good);
        }
    }
}

#[test]
fn chains_that_go_cannot_verify_are_refused() {
    for key in ["ed448", "ec -pkeyopt ec_paramgen_curve:brainpoolP256r1"] {
        let project = Project::with("[pki.ca]\netcd = { cert = 'chain.crt', key = 'own.key' }");
        let script = format!(
            "new='openssl req -x509 -nodes -days 4000 -addext basicConstraints=critical,CA:TRUE'
             $new -newkey {key} -subj /CN=root -keyout root.key -out root.crt
             $new -newkey rsa:2048 -subj /CN=own -CA root.crt -CAkey root.key -keyout own.key -out own.crt
             cat own.crt root.crt > chain.crt"
        );
        project.sh(&script).ok();
        project.run("check").refused("unknown algorithm or curve");
    }
}
