//! OpenSSH, Ignition and cloud-init judge signatures and user data.

use crate::common::*;
use crate::lab;

#[test]
fn openssh_and_kubebale_accept_each_others_signatures() {
    let project = Project::with("");
    project.build();
    for kind in ["ed25519", "ecdsa -b 256", "ecdsa -b 384", "rsa -b 2048"] {
        let script = format!(
            r#"rm -f key key.pub; ssh-keygen -q -N '' -f key -t {kind}
            echo "ann namespaces=\"kubebale\",valid-after=\"20200101\" $(cat key.pub)" > signers
            kubebale sign result --key key
            ssh-keygen -Y verify -f signers -I ann -n kubebale -s result/SHA256SUMS.sig < result/SHA256SUMS
            rm result/SHA256SUMS.sig
            ssh-keygen -Y sign -n kubebale -f key result/SHA256SUMS
            kubebale verify result --signers signers"#
        );
        assert!(project.sh(&script).ok().contains("Signed by ann"), "{kind}");
    }
    project
        .sh("ssh-keygen -q -N passphrase -f locked -t ed25519")
        .ok();
    let said = project
        .run("sign result --key locked")
        .refused("is encrypted");
    assert!(
        said.contains("ssh-keygen -Y sign -n kubebale -f locked result/SHA256SUMS"),
        "{said}"
    );
    project
        .run("sign result --key key.pub")
        .refused("not a private key");
}

/// Decodes cloud-init's files with its own code.
const COMPARE: &str = r#"
import gzip, json, sys, tarfile, urllib.request, yaml
from cloudinit.config import cc_write_files as module
with tarfile.open(sys.argv[1]) as tar:
    wanted = {"/" + file.name: (file.mode, tar.extractfile(file).read()) for file in tar if file.isfile()}
assert "/etc/kubebale/node.json" in wanted
def cloud(file):
    content = module.extract_contents(file["content"], module.canonicalize_extraction(file["encoding"]))
    return module.decode_perms(file["permissions"], None), content
def ignition(file):
    assert file["contents"]["source"].startswith("data:")
    content = urllib.request.urlopen(file["contents"]["source"]).read()
    return file["mode"], gzip.decompress(content) if file["contents"].get("compression") else content
config = yaml.safe_load(open("cloud-init"))
assert {file["path"]: cloud(file) for file in config["write_files"]} == wanted
assert config["runcmd"][-1] == "systemctl --no-block restart containerd kubebale.target".split()
assert {file["path"]: ignition(file) for file in json.load(open("ignition"))["storage"]["files"]} == wanted
packed = json.load(open("packed"))["ignition"]["config"]["replace"]
inner = ignition({"mode": None, "contents": packed})[1]
open("inner", "wb").write(inner)
assert {file["path"]: ignition(file) for file in json.loads(inner)["storage"]["files"]} == wanted
"#;

#[test]
fn user_data_is_valid_and_holds_the_archives_files() {
    let tools = lab::folder().join("user-data/usr").display().to_string();
    let python = format!("PYTHONPATH={tools}/lib/python3/dist-packages /usr/bin/python3");
    let schema = format!("{python} {tools}/bin/cloud-init schema --config-file cloud-init");
    let validate = format!("{tools}/bin/ignition-validate ignition");
    let project = Project::new(SEVERAL);
    project
        .append("[pools.general]\nserving-certs = \"unverified\"")
        .write("compare.py", COMPARE)
        .build();
    for (kind, name) in [("node", "cp-1"), ("node", "worker-1"), ("pool", "general")] {
        for format in ["cloud-init", "ignition"] {
            let said = project
                .run(&format!(
                    "export result --{kind} {name} --format {format} --out {format}"
                ))
                .ok();
            eprint!("{name}: {said}");
        }
        let less = project.read("ignition").len() - 1;
        project
            .run(&format!(
                "export result --{kind} {name} --format ignition --max-size {less} --out packed"
            ))
            .ok();
        let archive = project.archive(&format!("{kind}-{name}"));
        project
            .sh(&format!(
                "{schema}; {validate}; {python} compare.py {}
                 {tools}/bin/ignition-validate packed; {tools}/bin/ignition-validate inner",
                archive.display()
            ))
            .ok();
    }
    project
        .sh("sed -i 's/permissions:/nonsense:/' cloud-init; sed -i 's,\"/etc,\"etc,' ignition")
        .ok();
    assert!(
        !project.sh(&schema).passed() && !project.sh(&validate).passed(),
        "the checks must be able to fail"
    );
}
