//! `csr`, certified CAs, and rotations by `next`.

use crate::common::*;

const CERTIFIED: &str = "[pki.ca.kubernetes]\ncert = \"first.crt\"";

fn certified() -> Project {
    let project = Project::with(CERTIFIED);
    project.certificate("company", &[], 2999).run("init").ok();
    project.certify("--ca kubernetes", "first", 2998).build();
    project
}

fn count(node: &Tree, name: &str) -> usize {
    let text = node.text(&format!("etc/kubernetes/pki/{name}"));
    text.matches("BEGIN").count()
}

/// Builds, and has `diff` find no hazard on the way from the last build.
#[track_caller]
fn step(project: &Project) -> Tree {
    let script =
        "rm -rf old; cp -r result old; kubebale build; kubebale diff old result --deny-danger";
    project.sh(script).ok();
    project.output("node-cp-1")
}

#[test]
fn a_certified_ca_is_trusted_alone_and_served_with_each_server() {
    let project = certified();
    let request = project.run("csr --ca kubernetes").ok();
    assert_eq!(project.run("csr --ca Kubernetes").ok(), request);
    assert_ne!(project.run("csr --ca etcd").ok(), request);
    let node = project.output("node-cp-1");
    let files = ["ca.crt", "apiserver.crt", "etcd/server.crt"];
    assert_eq!(files.map(|name| count(&node, name)), [1, 2, 1]);

    let chain = pem::parse_many(project.read("first.crt")).unwrap();
    project.write(
        "first.crt",
        [chain[1].contents(), chain[0].contents()].concat(),
    );
    project.run("build --check").ok();

    let review = project.copy();
    let forget = "rm cluster.secret; mkdir before; cp cluster.* first.crt before";
    review.sh(forget).ok();
    review.run("check --strict --locked").ok();
    project.certify("--ca kubernetes", "first", 2997);
    step(&project);
    review.write("first.crt", project.read("first.crt"));
    let said = review.run("diff before . --deny-danger").ok();
    assert!(said.contains("2998-01-01 -> 2997-01-01"), "{said}");
}

#[test]
fn a_certificate_that_cannot_serve_is_refused_with_the_cause() {
    let project = Project::with(CERTIFIED);
    project.certificate("company", &[], 2999).run("init").ok();
    let build = || project.run("build");
    project.certify("--ca etcd", "first", 2998);
    build().refused("certifies the key of the etcd CA");
    project.certificate("first", &[], 2998);
    build().refused("is for another key");
    project.certificate("first", &["leaf.example"], 2998);
    build().refused("may not sign");
    project.sh("kubebale csr --ca kubernetes > first.crt").ok();
    build().refused("holds a request");
    project.certify("--ca kubernetes", "first", 2001);
    build().refused("expired on 2001-01-01");
}

#[test]
fn a_certified_ca_rotates_twice_and_no_step_can_be_skipped() {
    let project = certified();
    for (old, new) in [("first", "second"), ("second", "third")] {
        assert!(project.run("rotate").ok().contains("csr --ca kubernetes"));
        project.run("check --strict").refused("ca-next");
        project.run("rotate").refused("old root's key alone");
        let next = format!("next.cert = \"{new}.crt\"");
        project
            .append(&next)
            .certify("--ca kubernetes --current", new, 2998);
        project.run("build").refused("a rotation has changed");
        project.certify("--ca kubernetes", new, 2998);
        project.run("rotate").refused("build, and roll that out");
        assert_eq!(count(&step(&project), "ca.crt"), 2);
        let early = project.copy();
        early.replace(&next, "").replace(old, new);
        early.run("build").refused("ca-changed");

        project.run("rotate").ok();
        assert_eq!(count(&step(&project), "ca.crt"), 2);
        let early = project.copy();
        early.replace(&next, "").replace(old, new);
        early
            .run("build")
            .refused("before the rotation's third step");
        early.run("rotate").refused("other CAs or keys");

        project.run("rotate").ok();
        assert_eq!(count(&step(&project), "ca.crt"), 1);
        project
            .run("rotate")
            .refused("has moved kubernetes already");
        project.replace(&next, "").replace(old, new);
        project
            .sh("kubebale check --strict; kubebale build --check")
            .ok();
    }
}

#[test]
fn imports_rotate_to_other_imports_or_to_derived_ones() {
    let project = Project::with(
        "[pki]\nservice-account-key = 'a.key'\nservice-account-next = {}\n\
         ca.kubernetes = { cert = 'a.crt', key = 'a.key', next = {} }\n\
         ca.etcd = { cert = 'b.crt', key = 'b.key', next = { cert = 'c.crt', key = 'c.key' } }\n\
         ca.front-proxy = { cert = 'd.crt', key = 'd.key' }",
    );
    for stem in ["a", "b", "c", "d"] {
        project.certificate(stem, &[], 2999);
    }
    let first = project.node();
    for (trusted, has_moved) in [(2, false), (2, true), (1, true)] {
        assert!(
            project
                .run("rotate")
                .ok()
                .contains("not rotated: front-proxy.")
        );
        project.copy().sh("rm *.key; kubebale check --locked").ok();
        let node = step(&project);
        let files = ["ca.crt", "etcd/ca.crt", "sa.pub", "front-proxy-ca.crt"];
        assert_eq!(
            files.map(|name| count(&node, name)),
            [trusted, trusted, trusted, 1]
        );
        for key in ["etc/kubernetes/pki/ca.key", "etc/kubernetes/pki/sa.key"] {
            assert_eq!(node.text(key) != first.text(key), has_moved, "{key}");
        }
    }
    let tidy = "[pki.ca]\netcd = { cert = 'c.crt', key = 'c.key' }\nfront-proxy = { cert = 'd.crt', key = 'd.key' }";
    project.write("cluster.toml", MINIMAL).append(tidy);
    project
        .sh("kubebale check --strict; kubebale build --check")
        .ok();
}

#[test]
fn a_signature_of_an_unknown_kind_is_refused_until_its_issuer_is_left_out() {
    let project = certified();
    let chain = pem::parse_many(project.read("first.crt")).unwrap();
    let (company, own) = (chain[0].contents(), chain[1].contents());
    let changed = |der: &[u8], old: &str, new: &str| {
        assert!(hex::encode(der).contains(old));
        hex::decode(hex::encode(der).replace(old, new)).unwrap()
    };
    // The first names a curve other than P-256, and the second a hash that ECDSA does not have.
    let other_curve = changed(company, "2a8648ce3d030107", "2a8648ce3d030104");
    let other_hash = changed(own, "2a8648ce3d040302", "2a8648ce3d040309");
    for file in [[own, &other_curve], [&other_hash, company]] {
        project.write("first.crt", file.concat());
        let said = project.run("check").refused("unknown algorithm or curve");
        assert!(said.contains("have it signed with RSA"), "{said}");
        project.write("first.crt", file[0]).run("check").ok();
    }
}

#[test]
fn a_chain_whose_signatures_do_not_verify_is_refused() {
    let project = certified();
    let chain = pem::parse_many(project.read("first.crt")).unwrap();
    let (company, own) = (chain[0].contents(), chain[1].contents());
    let mut forged = own.to_vec();
    *forged.last_mut().unwrap() ^= 1;
    // The company has made a new key, and kept its name.
    project.certificate("company", &[], 2999);
    let rekeyed = pem::parse(project.read("company.crt")).unwrap();
    for file in [[&forged, company], [own, rekeyed.contents()]] {
        project.write("first.crt", file.concat());
        for command in ["check", "build"] {
            project
                .run(command)
                .refused("first.crt holds a chain that does not verify");
        }
    }
    project.write("first.crt", [rekeyed.contents(), own, company].concat());
    project.run("build --check").ok();
}
