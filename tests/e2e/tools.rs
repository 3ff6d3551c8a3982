//! Stock tools judge the files.

use crate::common::*;
use crate::lab;

#[test]
fn openssl_accepts_each_chain_for_its_purpose() {
    let project = Project::new(SEVERAL);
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
fn openssl_finds_nodes_valid_for_the_cas_life_and_people_for_their_own() {
    let project = Project::new(SEVERAL);
    project.append("[pki]\nnode-validity = \"30y\"\n[users.jane]\nvalidity = \"90d\"");
    let script = r#"
        kubebale build --init --at 2030-01-01 > /dev/null
        mkdir nodes; for archive in result/*-node-*; do mkdir nodes/${archive#*/}; tar -xzf $archive -C nodes/${archive#*/}; done
        tar -xzf result/*-admin-* admin.conf
        kubebale export result --user jane --at 2030-01-02 --out jane.conf > /dev/null
        client() { sed -n 's/.*client-certificate-data: //p' $1 | tr -d '"' | base64 -d | openssl x509 -noout -enddate; }
        { for file in $(find nodes -name '*.crt'); do openssl x509 -in $file -noout -enddate; done
          for file in nodes/*/etc/kubernetes/*.conf; do client $file; done; } | sort -u
        client admin.conf; client jane.conf
    "#;
    let ends = [
        "Dec 30 00:00:00 2039",
        "Jan  1 00:00:00 2031",
        "Apr  1 00:00:00 2030",
    ];
    assert_eq!(
        project.sh(script).ok(),
        ends.map(|end| format!("notAfter={end} GMT\n")).concat()
    );
}

#[test]
fn systemd_accepts_each_unit() {
    let project = Project::with(
        "[kubelet]\nenv = { ODD = \"a \\\"b\\\" 100%\\n$HOME\" }\n[kubelet.unit.Service]\nTimeoutStopSec = 20",
    );
    project.append(&format!(
        "[network]\ncni = \"vxlan\"\n[vip]\naddress = \"10.0.0.10\"\n{}",
        crate::lab::releases::runtime("runtime")
    ));
    project.build().run("render --node cp-1 --out tree").ok();
    // The host's own units, its shell and the kubelet, which this bundle does not bring.
    let rootfs = lab::folder().join("rootfs");
    project.sh(&format!("mkdir -p tree/usr/lib/systemd; cp -a {}/usr/lib/systemd/system tree/usr/lib/systemd; cp -a tree/usr/lib tree; install -D /bin/true tree/bin/sh; cp /bin/true tree/usr/local/bin/kubelet", rootfs.display())).ok();
    let units: Vec<String> = project
        .files("tree/etc/systemd/system")
        .into_iter()
        .filter(|name| !name.ends_with(".d"))
        .collect();
    assert!(units.len() >= 4);
    let verify = |unit: &str| {
        project.sh(&format!(
            "systemd-analyze verify --recursive-errors=no --root=$PWD/tree {unit}"
        ))
    };
    units.iter().for_each(|unit| drop(verify(unit).ok()));
    project
        .sh("echo 'Nonsense=1' >> tree/etc/systemd/system/kubelet.service")
        .ok();
    assert!(
        !verify("kubelet.service").passed(),
        "the check must be able to fail"
    );
}

#[test]
fn the_pinned_digest_holds_on_a_processor_without_extensions() {
    pinned::holds("qemu-x86_64 -cpu qemu64 $(command -v kubebale)");
}

#[test]
fn gnu_tar_busybox_and_python_read_an_archive_of_many_blocks() {
    let project = pinned::project();
    project
        .sh("kubebale build --public; mkdir gnu busybox python")
        .ok();
    let script = "archive=$(ls result/*-base-*); gzip -t $archive; tar -xzf $archive -C gnu; busybox tar -xzf $archive -C busybox
                  python3 -m tarfile -e $archive python; for tool in gnu busybox python; do cmp $tool/usr/local/bin/tool tool; done";
    project.sh(script).ok();
}

/// `just installs` passes its binaries through this too.
#[test]
fn a_given_binary_works_in_an_empty_folder_and_gives_the_pinned_digest() {
    let binary = environment("KUBEBALE_BINARY").unwrap_or(KUBEBALE.into());
    Project::empty()
        .sh(&format!("{binary} init; {binary} build"))
        .ok();
    pinned::holds(&binary);
}

/// Kubernetes reads YAML 1.1, in which many plain words are not text.
#[test]
fn kubectl_reads_awkward_text_as_text() {
    let words = "on No y N ~ null 0644 0o17 1e3 0x1F 0b1 1_000 12:30 1:20:30 2001-01-01 2001-01-01T00:00:00Z .inf .NaN = << +1 1. - ? ! & * @ ` % a: \u{85} a\u{2028}b \u{feff} \u{1b} \u{7f} \u{9f} \u{ffff} \n a\n \r \t";
    let texts: Vec<&str> = words
        .split(' ')
        .chain(["", " ", "a #b", "a ", "---", "..."])
        .collect();
    let lines: String = texts
        .iter()
        .enumerate()
        .map(|(index, text)| format!("a{index} = {}\n", toml::Value::from(*text)))
        .collect();
    let project = Project::with(&format!("[scheduler.annotations]\n{lines}"));
    project.build().run("render --node cp-1 --out tree").ok();
    let kubectl = lab::binaries(lab::LATEST).join("kubectl");
    let pod = project
        .sh(&format!(
            "{} label --local -o json -f tree/etc/kubernetes/manifests/kube-scheduler.yaml seen=yes",
            kubectl.display()
        ))
        .json();
    for (index, text) in texts.iter().enumerate() {
        assert_eq!(pod["metadata"]["annotations"][format!("a{index}")], *text);
    }
}
