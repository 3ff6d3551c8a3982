//! Stock tools judge the files.

use crate::common::*;
use crate::lab;

#[test]
fn openssl_accepts_each_chain_for_its_purpose() {
    let project = Project::bundle("ha");
    project.build().sh("sha256sum --version; (cd result; sha256sum -c SHA256SUMS); kubebale render --node cp-2 --out tree; tar -xzf result/*-admin-* -C tree").ok();
    let script = r#"
        cd tree/etc/kubernetes/pki
        verify() { ca=$1 purpose=$2; shift 2; openssl verify -x509_strict -check_ss_sig -CAfile $ca -purpose $purpose "$@"; }
        verify ca.crt sslserver apiserver.crt ../../../var/lib/kubelet/pki/kubelet.crt
        verify ca.crt sslclient apiserver-kubelet-client.crt
        verify front-proxy-ca.crt sslclient front-proxy-client.crt
        verify etcd/ca.crt sslserver etcd/server.crt etcd/peer.crt
        verify etcd/ca.crt sslclient etcd/peer.crt etcd/healthcheck-client.crt apiserver-etcd-client.crt
        for config in ../*.conf ../../../*.conf ../../../users/*.conf; do
          sed -n 's/.*client-certificate-data: //p' $config | tr -d '"' | base64 -d | verify ca.crt sslclient
        done
        for key in $(find . -name '*.key' ! -name sa.key); do
          [ "$(openssl pkey -in $key -pubout)" = "$(openssl x509 -in ${key%key}crt -pubkey -noout)" ]
        done
        openssl pkey -in sa.key -pubout | cmp - sa.pub
        if verify ca.crt sslclient front-proxy-client.crt || verify ca.crt sslclient apiserver.crt; then exit 1; fi
    "#;
    assert_eq!(project.sh(script).ok().matches(": OK").count(), 17);
}

#[test]
fn systemd_accepts_each_unit() {
    let project = Project::with(
        "[kubelet]\nenv = { ODD = \"a \\\"b\\\" 100%\\n$HOME\" }\n[kubelet.unit.Service]\nTimeoutStopSec = 20",
    );
    project.build().run("render --node cp-1 --out tree").ok();
    // The host's own units and the kubelet, which this bundle does not bring.
    let rootfs = lab::folder().join("rootfs");
    project.sh(&format!("mkdir -p tree/usr/lib/systemd; cp -a {}/usr/lib/systemd/system tree/usr/lib/systemd; cp -a tree/usr/lib tree; cp /bin/true tree/usr/local/bin/kubelet", rootfs.display())).ok();
    let units: Vec<String> =
        project.files("tree/etc/systemd/system").into_iter().filter(|name| !name.ends_with(".d")).collect();
    assert!(units.len() >= 4);
    let verify =
        |unit: &str| project.sh(&format!("systemd-analyze verify --recursive-errors=no --root=$PWD/tree {unit}"));
    units.iter().for_each(|unit| drop(verify(unit).ok()));
    project.sh("echo 'Nonsense=1' >> tree/etc/systemd/system/kubelet.service").ok();
    assert!(!verify("kubelet.service").passed(), "the check must be able to fail");
}
