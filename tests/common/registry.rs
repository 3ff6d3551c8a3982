//! A registry on the loopback that takes uploads, and is as strict about manifests as most real ones.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use super::server::Reply;
use super::tls::header;
use super::{Done, Json, Project, sha256};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub url: url::Url,
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub fn query(&self, name: &str) -> Vec<String> {
        let pairs = self.url.query_pairs().filter(|(key, _)| key == name);
        pairs.map(|(_, value)| value.into_owned()).collect()
    }

    pub fn login(&self) -> &str {
        header(&self.head, "authorization").unwrap_or_default()
    }

    /// The repository, `blobs` or `manifests`, and the rest.
    pub fn parts(&self) -> Option<(&str, &'static str, &str)> {
        let path = self.url.path().strip_prefix("/v2/")?;
        ["blobs", "manifests"].into_iter().find_map(|kind| {
            let (repository, rest) = path.split_once(&format!("/{kind}/"))?;
            Some((repository, kind, rest))
        })
    }
}

#[derive(Default)]
pub struct Store {
    /// By repository, `blobs` or `manifests`, and tag or digest.
    pub items: BTreeMap<(String, &'static str, String), Vec<u8>>,
    pub requests: Vec<Request>,
    pub takes_sparse_indexes: bool,
}

pub fn reply(status: u16, headers: &str, body: &str) -> Reply {
    (status, headers.to_owned(), body.into())
}

impl Store {
    pub fn answer(&mut self, request: &Request) -> Reply {
        let Some((repository, kind, rest)) = request.parts() else {
            return reply(404, "", "");
        };
        let key = |kind, name: &str| (repository.to_owned(), kind, name.to_owned());
        let digest = format!("sha256:{}", sha256(&request.body));
        match (request.method.as_str(), kind) {
            ("GET" | "HEAD", _) => match self.items.get(&key(kind, rest)) {
                Some(bytes) => (200, String::new(), bytes.clone()),
                None => reply(404, "", ""),
            },
            ("POST", _) => {
                if let ([from], [digest]) =
                    (&request.query("from")[..], &request.query("mount")[..])
                    && let Some(bytes) = self.items.get(&(from.clone(), kind, digest.clone()))
                {
                    self.items.insert(key(kind, digest), bytes.clone());
                    return reply(201, "", "");
                }
                reply(202, "Location: one?state=a%3D\r\n", "")
            }
            (_, "blobs")
                if request.query("digest") == [&*digest] && request.query("state") == ["a="] =>
            {
                self.items.insert(key(kind, &digest), request.body.clone());
                reply(201, "", "")
            }
            (_, "blobs") => reply(400, "", r#"{"errors":[{"code":"DIGEST_INVALID"}]}"#),
            _ => {
                let document: Json = serde_json::from_slice(&request.body).unwrap();
                let has = |kind, it: &Json| {
                    self.items
                        .contains_key(&key(kind, it["digest"].as_str().unwrap()))
                };
                let is_whole = match document["manifests"].as_array() {
                    Some(entries) => {
                        self.takes_sparse_indexes || entries.iter().all(|it| has("manifests", it))
                    }
                    None => (document["layers"].as_array().unwrap().iter())
                        .chain([&document["config"]])
                        .all(|it| has("blobs", it)),
                };
                if !is_whole {
                    return reply(400, "", r#"{"errors":[{"code":"MANIFEST_BLOB_UNKNOWN"}]}"#);
                }
                for name in [rest, &digest] {
                    self.items.insert(key(kind, name), request.body.clone());
                }
                reply(201, "", "")
            }
        }
    }
}

pub struct MockRegistry {
    pub host: String,
    store: Arc<Mutex<Store>>,
}

impl MockRegistry {
    pub fn start() -> Self {
        Self::with(Store::answer)
    }

    /// `answer` may leave a request to [`Store::answer`].
    pub fn with(mut answer: impl FnMut(&mut Store, &Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let store = Arc::<Mutex<Store>>::default();
        let shared = store.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Ok(request) = read_request(&stream) else {
                    continue;
                };
                let mut store = shared.lock().unwrap();
                store.requests.push(request.clone());
                let (status, headers, mut body) = answer(&mut store, &request);
                let length = body.len();
                body.retain(|_| request.method != "HEAD");
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
                );
                drop(stream.write_all(&[head.into_bytes(), body].concat()));
            }
        });
        Self { host, store }
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    pub fn item(&self, repository: &str, kind: &'static str, name: &str) -> Option<Vec<u8>> {
        let key = (repository.to_owned(), kind, name.to_owned());
        self.store().items.get(&key).cloned()
    }

    /// Each `repository:tag`.
    pub fn tags(&self) -> Vec<String> {
        let store = self.store();
        let tags = store.items.keys().filter(|(.., name)| !name.contains(':'));
        tags.map(|(repository, _, tag)| format!("{repository}:{tag}"))
            .collect()
    }

    /// How many requests were to change something.
    pub fn writes(&self) -> usize {
        let is_write = |it: &&Request| !["GET", "HEAD"].contains(&it.method.as_str());
        self.store().requests.iter().filter(is_write).count()
    }
}

/// It fails for a TLS handshake.
fn read_request(mut stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let is_plain = !head.is_empty()
            || reader
                .fill_buf()?
                .first()
                .is_some_and(u8::is_ascii_uppercase);
        if !is_plain || reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    if header(&head, "expect").is_some() {
        stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let mut body = vec![0; header(&head, "content-length").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let words = Vec::from_iter(head.split(' '));
    let url = format!("http://{}{}", header(&head, "host").unwrap(), words[1]);
    Ok(Request {
        method: words[0].to_owned(),
        url: url.parse().unwrap(),
        head,
        body,
    })
}

impl Project {
    /// With no proxy or login of this machine's, and with `tmp` as the temporary folder.
    pub fn push(&self, words: &str) -> Done {
        self.sh(&format!(
            "mkdir -p tmp; env -i PATH=\"$PATH\" TMPDIR=tmp DOCKER_CONFIG=docker kubebale push {words}"
        ))
    }

    pub fn docker_login(&self, host: &str, user: &str, password: &str) -> &Self {
        let login = super::json!({ "auths": { host: { "username": user, "password": password } } });
        self.write("docker/config.json", login.to_string())
    }
}
