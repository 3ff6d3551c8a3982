//! The commands grouped by task, and their examples. `--help`, the manual page and commands.md all follow these tables.

use clap::Command;

pub const EXIT_CODES: &str = "Exit codes: 0 done, 1 refused or failed, 2 wrong usage.";

pub struct Group {
    pub task: &'static str,
    commands: &'static [&'static str],
}

pub const GROUPS: &[Group] = &[
    Group {
        task: "Write a spec",
        commands: &["init", "adopt", "check", "explain", "test", "images"],
    },
    Group {
        task: "Build",
        commands: &["fetch", "build", "diff", "inspect", "render"],
    },
    Group {
        task: "Ship a result",
        commands: &["sign", "verify", "seal", "delta", "patch", "push", "export"],
    },
    Group {
        task: "Run a cluster, over SSH",
        commands: &[
            "deploy",
            "reboot",
            "backup",
            "restore",
            "defrag",
            "support-bundle",
        ],
    },
    Group {
        task: "Replace certificates",
        commands: &["renew", "rotate", "csr"],
    },
    Group {
        task: "On a node",
        commands: &["preflight", "apply", "wait", "status", "rollback", "reset"],
    },
    Group {
        task: "On an appliance or an image-based host",
        commands: &["firstboot", "update", "boot"],
    },
    Group {
        task: "Reference",
        commands: &["schema", "catalog", "completions", "man"],
    },
];

/// Each row says what an example does, and gives its words after `kubebale`.
#[rustfmt::skip]
const EXAMPLES: &[(&str, &str)] = &[
    ("Start a cluster of one node in the current folder", "init"),
    ("Start a cluster with three control-plane nodes in a new folder", "init prod --template ha"),
    ("Add local storage to the spec in the current folder", "init --addon local-storage"),
    ("Write a spec from the files of a kubeadm control-plane node", "adopt kubeadm.yaml --pki /etc/kubernetes/pki --out prod"),
    ("Check the spec in the current folder", "check"),
    ("See whether the spec is ready for another Kubernetes version", "check --set cluster.kubernetes=1.35.0"),
    ("Show the range of the pods' addresses", "explain network.pods"),
    ("Show a flag of the API server on one node", "explain api-server.args.profiling --node cp-1"),
    ("Try the spec with the Kubernetes programs and the etcd in a folder", "test --programs bin"),
    ("List the images of the spec in the current folder", "images"),
    ("Download what the spec in the current folder names", "fetch"),
    ("Download into a folder that you can carry to a machine without a network", "fetch --cache downloads"),
    ("Build the spec in the current folder into result/", "build"),
    ("Build only the archives without keys, for a machine image", "build --public --out public"),
    ("Show what the edited spec would change since the last build", "diff result cluster.toml"),
    ("List what a result holds", "inspect result"),
    ("Write a node's files into a folder, to read them", "render --node cp-1 --out cp-1"),
    ("Sign a result", "sign result --key release-key"),
    ("Check a result, and that no certificate expires within 30 days", "verify result --valid-for 30d"),
    ("Also require a signature by a key that you trust", "verify result --signers allowed_signers"),
    ("Encrypt a result to your SSH key", "seal result --out sealed --to \"$(cat operator.pub)\""),
    ("Write the changes from the result in old/ to the one in result/", "delta old result --out update.delta"),
    ("Make the new result on a machine that has only the old one", "patch old update.delta --out new"),
    ("Upload the images in result/", "push --to registry.example.com/kubernetes"),
    ("Write a node's user data for cloud-init", "export result --node cp-1 --format cloud-init --out user-data"),
    ("Write the kubeconfig of the user in [users.ci]", "export result --user ci --out ci.conf"),
    ("Show what would change, and change nothing", "deploy --dry-run"),
    ("Roll out result/ to every node", "deploy"),
    ("Also install a host of the pool named general", "deploy --host general=core@10.0.0.31"),
    ("Upgrade the packages of each worker, and reboot it", "reboot --only 'worker-*' --run 'apt-get -y upgrade'"),
    ("Back up the cluster that runs result/", "backup --out etcd.tar"),
    ("Go back to a backup", "restore --from etcd.tar"),
    ("Rebuild etcd from the data that cp-1 still has", "restore --from-node cp-1"),
    ("Show the steps, and change nothing", "defrag --dry-run"),
    ("Gather from every host of result/", "support-bundle --out support.tar.gz"),
    ("Renew every certificate. Then build and deploy", "renew"),
    ("Renew only those of the control-plane nodes", "renew --only 'node-cp-*'"),
    ("Take the next step, and print what to do before the one after it", "rotate"),
    ("Write a request for the cluster's main CA", "csr --ca kubernetes > kubernetes.csr"),
    ("Check a host that is to be a worker", "preflight --worker"),
    ("Install signed archives, and go back if the node is unhealthy with them", "apply *-base-worker-amd64-*.tar.gz *-node-worker-1-*.tar.gz --signers allowed_signers --wait"),
    ("Wait for up to ten minutes", "wait --timeout 10m"),
    ("Report, and also fail if a certificate expires within 30 days", "status --valid-for 30d"),
    ("Undo the last change to this node", "rollback"),
    ("Remove the node, but keep etcd's data", "reset --keep-data"),
    ("Install a release from a USB stick", "update /media/usb/release"),
    ("Write the script for Bash", "completions bash > kubebale.bash"),
];

impl Group {
    pub fn commands<'a>(&self, cli: &'a Command) -> impl Iterator<Item = &'a Command> {
        let names = self.commands.iter();
        names.filter_map(|name| cli.find_subcommand(name))
    }
}

/// Returns a command's examples as lines of a shell script, each after a comment.
pub fn examples(command: &str) -> Vec<String> {
    EXAMPLES
        .iter()
        .filter(|(_, words)| words.split(' ').next() == Some(command))
        .flat_map(|(purpose, words)| [format!("# {purpose}"), format!("kubebale {words}")])
        .collect()
}

/// Replaces clap's flat list of commands with the groups, and gives each command its examples.
pub fn add_to(cli: Command) -> Command {
    let (header, literal) = (
        *cli.get_styles().get_header(),
        *cli.get_styles().get_literal(),
    );
    let names = cli.get_subcommands().map(Command::get_name);
    let width = names.map(str::len).max().unwrap_or_default();
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n\n");
    for group in GROUPS {
        template += &format!("{header}{}:{header:#}\n", group.task);
        for command in group.commands(&cli) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
        template += "\n";
    }
    template += &format!("{header}Options:{header:#}\n{{options}}{{after-help}}");
    let first_steps =
        "To start, run `kubebale init`. Add --help to a command for its flags and examples.";
    cli.help_template(template)
        .after_help(format!("{first_steps}\n{EXIT_CODES}"))
        .mut_subcommands(|command| match examples(command.get_name()).join("\n  ") {
            lines if lines.is_empty() => command,
            lines => command.after_help(format!("{header}Examples:{header:#}\n  {lines}")),
        })
}
