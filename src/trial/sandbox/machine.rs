//! The inside of the sandbox: the node's files, and a root file system for each program.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Process, emit, mounts, network, step_command, unpack};
use crate::model::layout;
use crate::node::{Root, locate_folder};
use crate::sys::disk;
use crate::trial::job::{
    CommandLine, Event, Job, Layer, Mount, NeededVersion, Program, Source, Supply,
};
use crate::trial::programs;

/// Kubernetes' images add the last folder to the usual ones.
fn search_path() -> Vec<&'static str> {
    [&layout::PROGRAM_FOLDERS[..], &["/go-runner"]].concat()
}

pub struct Machine {
    scratch: PathBuf,
    /// The node's own file system.
    pub node: Root,
}

/// A program in its root, ready to run.
pub struct Container<'a> {
    machine: &'a Machine,
    program: Program,
    root: PathBuf,
    /// The program's path within the root.
    path: String,
}

impl Machine {
    pub(super) fn new(scratch: PathBuf, job: &Job) -> Result<Self> {
        nix::unistd::sethostname(&job.hostname)?;
        network::configure(&job.addresses)?;
        fs::create_dir(scratch.join("logs"))?;
        let node = new_root(&scratch.join("node"))?;
        for (path, file) in &job.files {
            write(
                &node.path(path)?,
                &BASE64_STANDARD.decode(&file.base64)?,
                file.mode,
            )?;
        }
        Ok(Self { scratch, node })
    }

    /// Puts a file on the node that only the trial needs.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        write(&self.node.path(path)?, text.as_bytes(), 0o644)
    }

    /// Makes a root that holds the program and these volumes, and none of the node's other files.
    pub fn container(
        &self,
        program: Program,
        supply: &Supply,
        volumes: &[Mount],
    ) -> Result<Container<'_>> {
        let root = new_root(&self.scratch.join(program.to_string()))?;
        let path = match &supply.source {
            Source::File(file) => {
                mounts::add_libraries(&root)?;
                install(&root, program, file)?
            }
            Source::Image(name, layers) => unpack_image(&root, program, name, layers)?,
        };
        mounts::add_kernel(&root)?;
        write(
            &root.path("/etc/hosts")?,
            b"127.0.0.1 localhost\n::1 localhost\n",
            0o644,
        )?;
        self.mount_volumes(&root, volumes)?;
        Container {
            machine: self,
            program,
            root: root.join(""),
            path,
        }
        .with_version(supply)
    }

    /// Mounts as a container runtime does: the outer volumes first, and none read-only before all are there.
    fn mount_volumes(&self, root: &Root, volumes: &[Mount]) -> Result<()> {
        let mut volumes = volumes.to_vec();
        volumes.sort_by(|one, other| one.mount_path.cmp(&other.mount_path));
        let mut read_only = Vec::new();
        for volume in &volumes {
            let source = self.node.path(&volume.host_path)?;
            if !source.exists() {
                fs::create_dir_all(&source)?;
            }
            let target = locate_folder(root, &volume.mount_path)?;
            mounts::bind(&source, &target, false)?;
            read_only.extend(volume.is_read_only.then_some(target));
        }
        read_only
            .iter()
            .try_for_each(|target| mounts::make_read_only(target))
    }

    /// Makes the node's own file system fit to run its daemons in. They share it, as they do on a host.
    pub fn boot(&self) -> Result<()> {
        mounts::add_libraries(&self.node)?;
        mounts::add_kernel(&self.node)?;
        mounts::add_hardware(&self.node, &self.scratch)
    }

    pub fn daemon(&self, program: Program, supply: &Supply) -> Result<Container<'_>> {
        let file = match &supply.source {
            Source::File(file) => file.clone(),
            Source::Image(name, layers) => {
                let root = new_root(&self.scratch.join(program.to_string()))?;
                locate_folder(&root, &unpack_image(&root, program, name, layers)?)?
            }
        };
        let path = install(&self.node, program, &file)?;
        Container {
            machine: self,
            program,
            root: self.node.join(""),
            path,
        }
        .with_version(supply)
    }

    pub(super) fn send_logs(&self) {
        for entry in fs::read_dir(self.scratch.join("logs"))
            .into_iter()
            .flatten()
            .flatten()
        {
            if let Ok(bytes) = fs::read(entry.path()) {
                let name = entry.file_name().to_string_lossy().into_owned();
                emit(&Event::Log(
                    name,
                    String::from_utf8_lossy(&bytes).into_owned(),
                ));
            }
        }
    }
}

/// Makes a root that is a mount of its own, since programs look for their root among the mounts.
fn new_root(folder: &Path) -> Result<Root> {
    fs::create_dir(folder)?;
    mounts::bind(folder, folder, false)?;
    Root::at(folder)
}

fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    fs::create_dir_all(disk::folder_of(path))?;
    disk::optional(fs::remove_file(path))?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

/// Mounts a program into a root. A file that is not executable where it lies, such as one in the cache, is copied.
fn install(root: &Root, program: Program, file: &Path) -> Result<String> {
    let path = format!("/.programs/{program}");
    let target = root.path(&path)?;
    if nix::unistd::access(file, nix::unistd::AccessFlags::X_OK).is_ok() {
        mounts::bind(file, &target, true)?;
    } else {
        write(
            &target,
            &fs::read(file).with_context(|| format!("cannot read {}", file.display()))?,
            0o755,
        )?;
    }
    Ok(path)
}

/// Returns the program's path within the root.
fn unpack_image(root: &Root, program: Program, image: &str, layers: &[Layer]) -> Result<String> {
    let unpacked = layers
        .iter()
        .try_for_each(|layer| unpack::layer(layer, &root.join("")));
    unpacked.with_context(|| format!("cannot unpack the image {image}"))?;
    let mut candidates = search_path()
        .into_iter()
        .map(|folder| format!("{folder}/{program}"));
    let path = candidates.find(|path| root.has(path));
    let path = path
        .with_context(|| format!("the image {image} holds no {program}: {}", programs::SUPPLY))?;
    programs::check_architecture(program, &locate_folder(root, &path)?, image)?;
    Ok(path)
}

impl Container<'_> {
    fn with_version(self, supply: &Supply) -> Result<Self> {
        let program = self.program;
        let output = step_command("exec")
            .arg(&self.root)
            .args([&self.path, "--version"])
            .env_clear()
            .output()?;
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let version = regex::Regex::new(r"[ v](\d{1,4})\.(\d{1,4})\.\d+")?;
        let found = version
            .captures(&printed)
            .filter(|_| output.status.success());
        let found = found.with_context(|| {
            format!(
                "{program} does not run here ({}): {}",
                printed.trim(),
                programs::SUPPLY
            )
        })?;
        let reported: (u16, u16) = (found[1].parse()?, found[2].parse()?);
        let wanted = supply.version;
        let fits = match wanted {
            NeededVersion::Exactly(major, minor) => reported == (major, minor),
            NeededVersion::AtLeast(major, minor) => reported >= (major, minor),
        };
        let shown = found[0].trim_start_matches([' ', 'v']);
        let alternative = if program == Program::Etcd {
            ", or change `images.etcd`"
        } else {
            ""
        };
        ensure!(
            fits,
            "{program} is {shown}, and the spec needs {wanted}: {}{alternative}",
            programs::SUPPLY
        );
        Ok(self)
    }

    pub fn start(&self, command: &CommandLine) -> Result<Process> {
        let log = self
            .machine
            .scratch
            .join(format!("logs/{}.log", self.program));
        let output = File::options().create(true).append(true).open(&log)?;
        let start = output.metadata()?.len();
        let child = step_command("exec")
            .arg(&self.root)
            .arg(&self.path)
            .args(&command.arguments)
            .env_clear()
            .env("PATH", search_path().join(":"))
            .envs(&command.environment)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn();
        Ok(Process::new(
            child.with_context(|| format!("cannot start {}", self.program))?,
            log,
            start,
        ))
    }
}
