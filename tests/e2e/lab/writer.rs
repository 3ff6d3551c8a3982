//! A client that writes all through a scenario, to learn whether an acknowledged write is ever lost.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nix::sched::{CloneFlags, setns};
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use super::fleet::Fleet;
use super::ssh::{Machine, SERVERS};
use crate::common::*;

const INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(2);

/// Writes until it is dropped, which closes the channel.
pub struct Writer {
    credentials: Sender<Agent>,
    thread: JoinHandle<Record>,
}

#[derive(Default)]
struct Record {
    acknowledged: Vec<String>,
    longest_gap: Duration,
}

impl Writer {
    /// Its ConfigMaps are named `prefix-N`.
    pub fn start(fleet: &Fleet, prefix: &'static str) -> Self {
        Self::start_at(fleet, prefix, SERVERS.to_vec())
    }

    pub fn start_at(fleet: &Fleet, prefix: &'static str, servers: Vec<Machine>) -> Self {
        let namespace = File::open(fleet.hosts.namespace()).unwrap();
        let agent = admin(&fleet.project);
        let (credentials, handed_out) = channel();
        let thread = std::thread::spawn(move || {
            setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
            write(prefix, &servers, agent, &handed_out)
        });
        Self {
            credentials,
            thread,
        }
    }

    /// Goes on with the admin archive of the latest build.
    pub fn follow(&self, project: &Project) {
        self.credentials.send(admin(project)).unwrap();
    }

    /// Stops, reports the longest gap, and checks that the cluster has every acknowledged write.
    #[track_caller]
    pub fn finish(self, fleet: &Fleet) {
        drop(self.credentials);
        let record = self.thread.join().unwrap();
        let count = record.acknowledged.len();
        eprintln!(
            "{count} acknowledged writes; the longest gap was {:.1?}",
            record.longest_gap
        );
        assert!(count >= 10, "too few writes to tell anything");

        let listing = fleet.eventually("kubectl get configmaps -o name");
        let stored: BTreeSet<&str> = listing.lines().collect();
        let mut lost = record.acknowledged;
        lost.retain(|name| !stored.contains(format!("configmap/{name}").as_str()));
        assert!(lost.is_empty(), "acknowledged, and lost: {lost:?}");
    }
}

/// Keeps to one API server while it answers, and then tries the next.
fn write(
    prefix: &str,
    servers: &[Machine],
    mut agent: Agent,
    handed_out: &Receiver<Agent>,
) -> Record {
    let mut record = Record::default();
    let mut last_success = Instant::now();
    let mut server = 0;
    for count in 0.. {
        let started = Instant::now();
        let name = format!("{prefix}-{count}");
        let url = format!(
            "https://{}:6443/api/v1/namespaces/default/configmaps",
            servers[server].address()
        );
        let request = agent.post(url).content_type("application/json");
        let answer = request.send(json!({ "metadata": { "name": name } }).to_string());
        record.longest_gap = record.longest_gap.max(last_success.elapsed());
        match answer {
            Ok(mut answer) => {
                // Only a connection that was read to its end is used again.
                drop(answer.body_mut().read_to_vec());
                last_success = Instant::now();
                record.acknowledged.push(name);
            }
            Err(_) => server = (server + 1) % servers.len(),
        }
        match handed_out.recv_timeout(INTERVAL.saturating_sub(started.elapsed())) {
            Ok(newer) => agent = newer,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    record
}

fn admin(project: &Project) -> Agent {
    let config = project.output("admin").yaml("super-admin.conf");
    let decode = |data: &Json| BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap();
    let user = &config["users"][0]["user"];
    let roots = certificates(&decode(
        &config["clusters"][0]["cluster"]["certificate-authority-data"],
    ));
    let chain = certificates(&decode(&user["client-certificate-data"]));
    let key = PrivateKey::from_pem(&decode(&user["client-key-data"])).unwrap();

    #[expect(deprecated, reason = "it is the provider that kubebale is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::new_with_certs(&roots))
        .client_cert(Some(ClientCert::new_with_certs(&chain, key)));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .timeout_global(Some(PATIENCE));
    config.build().into()
}

fn certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    let certificate = |item| match item {
        Ok(PemItem::Certificate(certificate)) => certificate,
        _ => panic!("the kubeconfig holds something other than a certificate"),
    };
    ureq::tls::parse_pem(pem).map(certificate).collect()
}
