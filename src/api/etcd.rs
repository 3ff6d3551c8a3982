//! A client of one etcd member, through its JSON gateway. The gateway writes 64-bit numbers as strings, and leaves out
//! zeros.

use std::io::{BufReader, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::Client;
use crate::format::yaml;
use crate::sys::http;

/// The timeout for a question that a healthy member answers at once.
const QUICK: Duration = Duration::from_secs(3);
/// The timeout for a change. It is longer than etcd's own limit on a proposal, so that etcd's reason arrives.
const CHANGE: Duration = Duration::from_secs(15);
const SNAPSHOT: Duration = Duration::from_secs(30 * 60);

pub struct Etcd(pub Client);

/// A member as the cluster lists it. It has no name or client URL until it has started once.
pub struct ListedMember {
    pub id: u64,
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
}

pub struct Status {
    pub id: u64,
    pub cluster_id: u64,
    pub leader: Option<u64>,
    pub version: String,
    /// The size of the database's file, which is what the quota limits.
    pub database_bytes: u64,
    /// The size that a defragmentation would leave.
    pub bytes_in_use: u64,
    pub revision: u64,
    /// Whether any member has raised an alarm. Unlike [`Etcd::alarms`], this costs no entry in the Raft log.
    pub has_alarm: bool,
}

/// An alarm of etcd's. While any member has one, the whole cluster refuses writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alarm {
    pub member: u64,
    /// `NOSPACE` or `CORRUPT`.
    pub kind: String,
}

impl Alarm {
    /// Whether the member's database has reached its quota.
    pub fn is_for_space(&self) -> bool {
        self.kind == "NOSPACE"
    }
}

fn number(json: &Json) -> Option<u64> {
    json.as_str()?.parse().ok()
}

fn listed(member: &Json) -> Result<ListedMember> {
    let urls = |field: &str| yaml::texts(&member[field]).map(str::to_owned).collect();
    Ok(ListedMember {
        id: number(&member["ID"]).context("etcd lists a member without an id")?,
        name: member["name"].as_str().unwrap_or_default().to_owned(),
        peer_urls: urls("peerURLs"),
        client_urls: urls("clientURLs"),
        is_learner: member["isLearner"] == true,
    })
}

impl Etcd {
    fn open(&self, method: &str, request: &Json, timeout: Duration) -> Result<ureq::Body> {
        let url = &self.0.url;
        let endpoint = format!("{url}/v3/{method}");
        let post = self.0.agent.post(&endpoint);
        let post = post.config().timeout_global(Some(timeout)).build();
        let request = serde_json::to_vec(request)?;
        let response = http::logged("POST", &endpoint, || post.send(request))
            .with_context(|| format!("etcd does not answer at {url}"))?;
        let status = response.status();
        let mut body = response.into_body();
        if status.is_success() {
            return Ok(body);
        }
        let answer = super::Answer {
            status: status.as_u16(),
            body: body.read_to_string()?,
        };
        bail!("etcd at {url} answers: {}", answer.message())
    }

    fn call(&self, method: &str, request: &Json, timeout: Duration) -> Result<Json> {
        let text = self.open(method, request, timeout)?.read_to_string()?;
        serde_json::from_str(&text).context("etcd's answer is not JSON")
    }

    /// Lists the members as this one knows them, which needs no quorum. A learner refuses.
    pub fn members(&self) -> Result<Vec<ListedMember>> {
        let answer = self.call("cluster/member/list", &json!({}), QUICK)?;
        yaml::items(&answer["members"]).iter().map(listed).collect()
    }

    pub fn status(&self) -> Result<Status> {
        let answer = self.call("maintenance/status", &json!({}), QUICK)?;
        let version = answer["version"].as_str();
        Ok(Status {
            id: number(&answer["header"]["member_id"]).context("etcd's status has no id")?,
            cluster_id: number(&answer["header"]["cluster_id"])
                .context("etcd's status has no cluster id")?,
            leader: number(&answer["leader"]).filter(|id| *id != 0),
            version: version.context("etcd's status has no version")?.to_owned(),
            database_bytes: number(&answer["dbSize"]).unwrap_or_default(),
            bytes_in_use: number(&answer["dbSizeInUse"]).unwrap_or_default(),
            revision: number(&answer["header"]["revision"]).unwrap_or_default(),
            has_alarm: yaml::texts(&answer["errors"]).any(|error| error.contains("alarm:")),
        })
    }

    /// Makes a linearizable read, which only a voting member within a quorum serves.
    pub fn check_health(&self) -> Result<()> {
        let request = json!({ "key": BASE64_STANDARD.encode("health") });
        self.call("kv/range", &request, QUICK).map(drop)
    }

    pub fn add_learner(&self, peer_url: &str) -> Result<()> {
        let request = json!({ "peerURLs": [peer_url], "isLearner": true });
        self.call("cluster/member/add", &request, CHANGE).map(drop)
    }

    pub fn promote(&self, id: u64) -> Result<()> {
        let request = json!({ "ID": id.to_string() });
        self.call("cluster/member/promote", &request, CHANGE)
            .map(drop)
    }

    pub fn remove(&self, id: u64) -> Result<()> {
        let request = json!({ "ID": id.to_string() });
        self.call("cluster/member/remove", &request, CHANGE)
            .map(drop)
    }

    pub fn update(&self, id: u64, peer_url: &str) -> Result<()> {
        let request = json!({ "ID": id.to_string(), "peerURLs": [peer_url] });
        self.call("cluster/member/update", &request, CHANGE)
            .map(drop)
    }

    /// Drops all but the latest revision, and returns once this member has freed their pages.
    pub fn compact(&self, timeout: Duration) -> Result<()> {
        let revision = self.status()?.revision.to_string();
        let request = json!({ "revision": revision, "physical": true });
        match self.call("kv/compaction", &request, timeout) {
            // The gateway has no error code for this case. etcd still waits for the earlier compaction before it
            // answers.
            Err(error) if error.to_string().ends_with("has been compacted") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub fn defragment(&self, timeout: Duration) -> Result<()> {
        self.call("maintenance/defragment", &json!({}), timeout)
            .map(drop)
    }

    /// Fails while a lease with this id exists, so it can serve as a lock.
    pub fn grant_lease(&self, id: i64, ttl: Duration) -> Result<()> {
        let request = json!({ "ID": id.to_string(), "TTL": ttl.as_secs().to_string() });
        self.call("lease/grant", &request, CHANGE).map(drop)
    }

    pub fn revoke_lease(&self, id: i64) -> Result<()> {
        let request = json!({ "ID": id.to_string() });
        self.call("lease/revoke", &request, CHANGE).map(drop)
    }

    pub fn alarms(&self) -> Result<Vec<Alarm>> {
        let answer = self.call("maintenance/alarm", &json!({ "action": "GET" }), QUICK)?;
        let alarm = |alarm: &Json| Alarm {
            member: number(&alarm["memberID"]).unwrap_or_default(),
            kind: alarm["alarm"].as_str().unwrap_or("NONE").to_owned(),
        };
        Ok(yaml::items(&answer["alarms"]).iter().map(alarm).collect())
    }

    pub fn disarm(&self, alarm: &Alarm) -> Result<()> {
        let Alarm { member, kind } = alarm;
        let request =
            json!({ "action": "DEACTIVATE", "memberID": member.to_string(), "alarm": kind });
        self.call("maintenance/alarm", &request, CHANGE).map(drop)
    }

    /// The quota in bytes with which the member runs, wherever that was set. It is negative if there is none.
    pub fn quota(&self) -> Result<f64> {
        let metrics = self.0.get("/metrics")?.body;
        let mut lines = metrics.lines();
        let value = lines.find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "));
        let quota = value.and_then(|value| value.parse().ok());
        quota.context("etcd's metrics do not tell its quota")
    }

    /// Transfers the leadership. This member must be the leader.
    pub fn move_leader(&self, to: u64) -> Result<()> {
        let request = json!({ "targetID": to.to_string() });
        self.call("maintenance/transfer-leadership", &request, CHANGE)
            .map(drop)
    }

    /// Writes what `etcdctl snapshot save` would: the database, and then its SHA-256.
    pub fn snapshot(&self, out: &mut impl Write) -> Result<()> {
        let body = self.open("maintenance/snapshot", &json!({}), SNAPSHOT)?;
        let stream = serde_json::Deserializer::from_reader(BufReader::new(body.into_reader()));
        for piece in stream.into_iter::<Json>() {
            let piece = piece.context("etcd's snapshot broke off")?;
            ensure!(
                piece["error"].is_null(),
                "etcd's snapshot broke off: {}",
                piece["error"]
            );
            if let Some(blob) = piece["result"]["blob"].as_str() {
                out.write_all(&BASE64_STANDARD.decode(blob)?)?;
            }
        }
        Ok(())
    }
}
