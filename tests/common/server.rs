//! A small HTTP server on loopback, and a way to run kubebale with no proxy or login of this machine's.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::{Done, KUBEBALE, Project, run};

/// A status, header lines and a body.
pub type Reply = (u16, String, Vec<u8>);

pub struct Server {
    pub host: String,
    /// The head of each request.
    pub seen: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `reply` gets a request's path and its head. As a proxy, the server answers in the target's place.
    pub fn start(mut reply: impl FnMut(&str, &str) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            host: listener.local_addr().unwrap().to_string(),
            seen: Arc::default(),
        };
        let seen = server.seen.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                while let Some(head) = head(&stream) {
                    seen.lock().unwrap().push(head.clone());
                    if head.starts_with("CONNECT") {
                        drop(stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
                        continue;
                    }
                    let (status, headers, body) = reply(head.split(' ').nth(1).unwrap(), &head);
                    let length = body.len();
                    let head = format!(
                        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
                    );
                    drop(stream.write_all(&[head.into_bytes(), body].concat()));
                    break;
                }
            }
        });
        server
    }

    pub fn saw(&self, text: &str) -> usize {
        self.seen
            .lock()
            .unwrap()
            .iter()
            .filter(|head| head.contains(text))
            .count()
    }
}

/// `None` for a TLS handshake.
fn head(stream: &TcpStream) -> Option<String> {
    let mut reader = BufReader::new(stream);
    reader
        .fill_buf()
        .ok()?
        .first()
        .filter(|byte| byte.is_ascii_uppercase())?;
    Some(
        reader
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

impl Project {
    pub fn fetch(&self, words: &str, env: &[(&str, &str)]) -> Done {
        let mut command = self.command(KUBEBALE);
        command
            .env_clear()
            .env("KUBEBALE_CACHE", self.path("cache"))
            .env("DOCKER_CONFIG", self.path("docker"));
        run(command
            .envs(env.iter().copied())
            .arg("fetch")
            .args(words.split_whitespace()))
    }
}
