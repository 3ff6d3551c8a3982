//! A TLS server on loopback, and proxies that lead only to it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Project;
use super::server::{Reply, Server};

/// Serves each connection in turn. `serve` gets the server's log.
fn listen(
    mut serve: impl FnMut(TcpStream, &Mutex<Vec<String>>) -> io::Result<()> + Send + 'static,
) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server {
        host: listener.local_addr().unwrap().to_string(),
        seen: Arc::default(),
    };
    let seen = server.seen.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            drop(serve(stream, &seen));
        }
    });
    server
}

fn read_request(stream: impl Read) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        if reader.read_line(&mut request)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = header(&request, "content-length").map_or(0, |text| text.parse().unwrap());
    reader.take(length).read_to_string(&mut request)?;
    Ok(request)
}

pub fn header<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    request
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

impl Server {
    /// Uses the project's `tls.crt`. `reply` gets the path and the whole request. A reply whose own
    /// `Content-Length` is larger than its body breaks off.
    pub fn tls(
        project: &Project,
        mut reply: impl FnMut(&str, &str) -> Reply + Send + 'static,
    ) -> Self {
        let chain = vec![CertificateDer::from_pem_file(project.path("tls.crt")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(project.path("tls.key")).unwrap();
        #[expect(deprecated, reason = "it is the provider that kubebale is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let config = Arc::new(
            builder
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        );
        listen(move |stream, seen| {
            let connection = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(connection, stream);
            let request = read_request(&mut stream)?;
            seen.lock().unwrap().push(request.clone());
            let (status, mut headers, body) = reply(request.split(' ').nth(1).unwrap(), &request);
            if !headers.contains("Content-Length") {
                headers += &format!("Content-Length: {}\r\n", body.len());
            }
            write!(
                stream,
                "HTTP/1.1 {status} X\r\n{headers}Connection: close\r\n\r\n"
            )?;
            stream.write_all(&body)?;
            stream.conn.send_close_notify();
            stream.flush()
        })
    }

    pub fn connect_proxy(target: &Self) -> Self {
        let target = target.host.clone();
        listen(move |mut stream, seen| {
            seen.lock().unwrap().push(read_request(&stream)?);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            relay(stream, &target)
        })
    }

    /// Wants a password and a host's name, and logs `user:password@name` (RFC 1928 and 1929).
    pub fn socks_proxy(target: &Self) -> Self {
        let target = target.host.clone();
        listen(move |mut stream, seen| {
            field(&stream, 1)?;
            stream.write_all(&[5, 2])?;
            let user = field(&stream, 1)?;
            let password = field(&stream, 0)?;
            stream.write_all(&[1, 0])?;
            let name = field(&stream, 4)?;
            stream.read_exact(&mut [0; 2])?;
            seen.lock()
                .unwrap()
                .push(format!("{user}:{password}@{name}"));
            stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            relay(stream, &target)
        })
    }
}

/// Skips some bytes, and reads a length and that much text.
fn field(mut stream: &TcpStream, skip: usize) -> io::Result<String> {
    let mut head = vec![0; skip + 1];
    stream.read_exact(&mut head)?;
    let mut text = String::new();
    stream.take(head[skip].into()).read_to_string(&mut text)?;
    Ok(text)
}

fn relay(client: TcpStream, target: &str) -> io::Result<()> {
    let server = TcpStream::connect(target)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        std::thread::spawn(move || {
            drop(io::copy(&mut from, &mut to));
            drop(to.shutdown(Shutdown::Write));
        });
    }
    Ok(())
}
