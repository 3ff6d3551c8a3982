//! A folder of sites that share one import.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::{Json, Project};

impl Project {
    /// `sites/NAME` for each name, each with its own address. All import `common.toml`, which ends in `more`.
    pub fn sites(names: &[&str], more: &str) -> Self {
        let project = Self::empty();
        let common = format!("[cluster]\nkubernetes = \"1.34.3\"\n{more}\n");
        project.write("common.toml", common);
        for name in names {
            project.add_site(name, "");
        }
        project
    }

    pub fn add_site(&self, name: &str, more: &str) -> &Self {
        let number = name.bytes().fold(0, u8::wrapping_add);
        let spec = format!(
            "imports = [\"../../common.toml\"]\n[cluster]\nname = \"{name}\"\n[nodes.cp-1]\n\
             role = \"control-plane\"\nschedulable = true\naddress = \"10.0.{number}.11\"\n{more}\n"
        );
        self.write(&format!("sites/{name}/cluster.toml"), spec)
    }

    #[track_caller]
    pub fn archive_in(&self, folder: &str, output: &str) -> PathBuf {
        let index: Json =
            serde_json::from_str(&self.read(&format!("{folder}/index.json"))).unwrap();
        let file = index["outputs"][output]["file"].as_str().expect(output);
        self.path(folder).join(file)
    }

    /// Whether two results' archives take the room of one, as far as this file system allows.
    #[track_caller]
    pub fn shares(&self, one: &str, other: &str, output: &str) -> bool {
        let [one, other] = [one, other].map(|folder| self.archive_in(folder, output));
        let clone = tempfile::tempfile_in(self.root()).unwrap();
        match rustix::fs::ioctl_ficlone(clone, std::fs::File::open(&one).unwrap()) {
            Ok(()) => std::fs::read(one).unwrap() == std::fs::read(other).unwrap(),
            Err(_) => one.metadata().unwrap().ino() == other.metadata().unwrap().ino(),
        }
    }

    /// How many bytes a command of kubebale's reads, from any file.
    #[track_caller]
    pub fn bytes_read_by(&self, words: &str) -> usize {
        let script = format!("kubebale {words} >&2; sed -n 's/^rchar: //p' /proc/$$/io");
        self.sh(&script).ok().trim().parse().unwrap()
    }
}
