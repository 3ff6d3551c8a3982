//! Reads the containers' logs, from the kubelet's folder. That needs neither the runtime nor the API server.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use crate::node::kubelet::Settings;
use crate::node::root::Root;
use crate::support::KnownSecrets;

/// Two runs of each container are kept, since the one before the present one says why it has restarted.
const RUNS: usize = 2;

pub struct Log {
    /// Its path in the bundle.
    pub name: String,
    pub size: u64,
    pub pod_uid: String,
    file: PathBuf,
}

/// Lists static pods first, and then those of `kube-system`. `known` gets their names.
pub fn list(root: &Root, namespaces: &[String], known: &mut KnownSecrets) -> Vec<Log> {
    let folder = Settings::read(root).value("pod-logs-dir", "podLogsDir", "/var/log/pods");
    let mut logs = Vec::new();
    for pod in root.list(&folder) {
        let [namespace, name, uid] = pod.split('_').collect::<Vec<_>>()[..] else {
            continue;
        };
        for name in [namespace, name, uid] {
            known.add_name(name);
        }
        let matches = |it: &String| glob::Pattern::new(it).is_ok_and(|it| it.matches(namespace));
        if !namespaces.is_empty() && !namespaces.iter().any(matches) {
            continue;
        }
        for container in root.list(&format!("{folder}/{pod}")) {
            known.add_name(&container);
            let folder = format!("{folder}/{pod}/{container}");
            let names = root.list(&folder);
            let run_of = |name: &String| name.strip_suffix(".log")?.parse::<u32>().ok();
            let mut runs = Vec::from_iter(names.iter().filter_map(run_of));
            runs.sort_unstable();
            let log = |run: &u32| {
                let file = root.path(&format!("{folder}/{run}.log")).ok()?;
                // A link could lead to any file of the host.
                let found = file.symlink_metadata().ok().filter(|it| it.is_file())?;
                Some(Log {
                    name: format!("pods/{pod}/{container}/{run}.log"),
                    size: found.len(),
                    pod_uid: uid.to_owned(),
                    file,
                })
            };
            logs.extend(runs.iter().rev().take(RUNS).filter_map(log));
        }
    }
    logs.sort_by_key(|log| (!log.is_static(), !log.name.starts_with("pods/kube-system_")));
    logs
}

impl Log {
    /// A static pod can be given no Secret. Its UID is a hash of its file, and any other has dashes.
    pub fn is_static(&self) -> bool {
        !self.pod_uid.contains('-')
    }

    /// Reads the whole lines among its last bytes.
    pub fn read(&self, most: u64) -> io::Result<String> {
        let mut file = File::open(&self.file)?;
        let start = self.size.saturating_sub(most);
        file.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        file.take(self.size - start).read_to_end(&mut bytes)?;
        let text = joined(&String::from_utf8_lossy(&bytes));
        // The first record is cut, and the second may go on where that one ended.
        let skipped = if start > 0 { 2 } else { 0 };
        Ok(text.split_inclusive('\n').skip(skipped).collect())
    }
}

/// Joins the records of each line. The runtime splits a long line into records that are tagged `P`, even in the middle
/// of a secret.
fn joined(log: &str) -> String {
    let mut text = String::with_capacity(log.len());
    let mut begun: BTreeMap<&str, String> = BTreeMap::new();
    for line in log.lines() {
        let [time, stream, tag @ ("P" | "F"), part] = line.splitn(4, ' ').collect::<Vec<_>>()[..]
        else {
            text.extend([line, "\n"]);
            continue;
        };
        let mut whole = begun
            .remove(stream)
            .unwrap_or_else(|| format!("{time} {stream} "));
        whole += part;
        match tag {
            "P" => drop(begun.insert(stream, whole)),
            _ => text.extend([&whole, "\n"]),
        }
    }
    text.extend(begun.into_values().map(|line| line + "\n"));
    text
}
