//! CAs and keys that OpenSSL made.

use crate::common::*;
use crate::lab::{self, LATEST, PODS, Sandbox};

/// A root, and two intermediates below it whose names repeat an attribute.
const FAMILY: &str = "
    extensions='-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign'
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=root $extensions -days 900 -keyout root.key -out root.crt
    for name in ca sibling; do
      openssl req -x509 -newkey rsa:2048 -nodes -subj /DC=corp/DC=example/CN=$name $extensions -days 900 -CA root.crt -CAkey root.key -keyout $name.key -out $name.crt
    done
    cat root.crt >> ca.crt";

#[test]
fn every_key_type_and_encoding_signs_reproducibly() {
    for kind in [
        "RSA -pkeyopt rsa_keygen_bits:2048",
        "EC -pkeyopt ec_paramgen_curve:P-256",
        "EC -pkeyopt ec_paramgen_curve:P-384",
    ] {
        let project = Project::with(
            "[pki]\nservice-account-key = \"ca.key\"\nca.etcd = { cert = \"ca.crt\", key = \"ca.key\" }",
        );
        let script = format!(
            "openssl genpkey -algorithm {kind} -out ca.key
             openssl req -x509 -key ca.key -subj /DC=corp/DC=example -addext keyUsage=critical,keyCertSign -days 900 -out ca.crt
             kubebale build --init; kubebale render --node cp-1 --out tree
             openssl verify -x509_strict -CAfile ca.crt tree/etc/kubernetes/pki/etcd/server.crt
             openssl pkey -in ca.key -traditional -out old.key; ! cmp old.key ca.key; mv old.key ca.key; kubebale build --check
             openssl pkey -in ca.key -traditional -aes256 -passout pass:word -out locked.key; mv locked.key ca.key"
        );
        project.sh(&script).ok();
        project.run("check").refused("is encrypted");
    }
}

#[test]
fn a_cluster_under_an_intermediate_refuses_its_siblings_certificates() {
    let project = lab::project(
        LATEST,
        "[pki]\nservice-account-key = \"sibling.key\"\nca.kubernetes = { cert = \"ca.crt\", key = \"ca.key\" }",
    );
    project.sh(FAMILY).ok();
    let alone = project.copy();
    alone
        .sh("openssl x509 -in ca.crt -out first; mv first ca.crt; kubebale check --set cluster.api-access=prefer-local")
        .refused("ca-chain");
    let cluster = Sandbox::boot(&project, &PODS);
    cluster.eventually("kubectl get serviceaccount default");
    cluster.sh("openssl verify -x509_strict -CAfile root.crt -untrusted ca.crt /etc/kubernetes/pki/apiserver.crt").ok();
    let status = |issuer: &str| {
        let issue = format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /O=system:masters/CN=me -addext basicConstraints=CA:FALSE -CA {issuer}.crt -CAkey {issuer}.key -keyout me.key -out me.crt; cat {issuer}.crt >> me.crt"
        );
        cluster.sh(&format!("{issue}; curl -so /dev/null -w '%{{http_code}}' --cacert /etc/kubernetes/pki/ca.crt --cert me.crt --key me.key https://10.0.0.11:6443/api/v1/secrets")).ok()
    };
    assert_eq!(["ca", "sibling", "root"].map(status), ["200", "401", "401"]);
}

#[test]
fn check_refuses_a_ca_exactly_when_openssl_refuses_its_leaves() {
    let names = "permitted;DNS:cp-1,permitted;DNS:localhost";
    for (extension, works) in [
        ("extendedKeyUsage=serverAuth".to_owned(), false),
        ("extendedKeyUsage=clientAuth".into(), false),
        ("extendedKeyUsage=serverAuth,clientAuth".into(), true),
        ("nameConstraints=permitted;DNS:.corp.example".into(), false),
        (
            "nameConstraints=excluded;IP:10.0.0.0/255.255.255.0".into(),
            false,
        ),
        (
            format!("nameConstraints={names},permitted;IP:10.0.0.0/255.0.0.0"),
            false,
        ),
        (
            format!("nameConstraints={names},excluded;IP:10.0.1.0/255.255.255.0"),
            true,
        ),
    ] {
        let project = Project::with("[pki]\nca.etcd = { cert = \"ca.crt\", key = \"ca.key\" }");
        let waived = "--set allow=ca-constraints";
        let script = format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -addext '{extension}' -days 900 -keyout ca.key -out ca.crt
             kubebale build --init {waived}; kubebale render --node cp-1 --out tree {waived}"
        );
        project.sh(&script).ok();
        let verify = "for use in sslserver sslclient; do openssl verify -purpose $use -CAfile ca.crt tree/etc/kubernetes/pki/etcd/peer.crt; done";
        assert_eq!(
            (project.sh(verify).passed(), project.run("check").passed()),
            (works, works),
            "{extension}"
        );
    }
}

#[test]
fn siblings_may_share_a_root_but_none_may_be_below_another() {
    let project = Project::with(
        "[pki.ca]\nkubernetes = { cert = \"ca.crt\", key = \"ca.key\" }\netcd = { cert = \"sibling.crt\", key = \"sibling.key\" }",
    );
    project
        .sh(&format!("{FAMILY}; kubebale check --strict"))
        .ok();
    project
        .sh("sed -i s/sibling/root/g cluster.toml; kubebale check --strict")
        .refused("ca-shared");
}
