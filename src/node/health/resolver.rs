//! Asks a name server for an address, over UDP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

const TRIES: usize = 8;
/// A query that has had no answer for this long is sent again. A late answer to it still counts.
const PAUSE: Duration = Duration::from_millis(300);
const LIMIT: Duration = Duration::from_secs(3);

/// Whether this host has a route to the server. Nothing is sent.
pub fn has_route(server: SocketAddr) -> bool {
    connect(server).is_ok()
}

/// Asks for an address of the server's own family. The first answer decides.
pub fn resolve(name: &str, server: SocketAddr) -> Result<()> {
    let (sender, replies) = mpsc::channel();
    let mut fault = anyhow!("none of {TRIES} queries is answered");
    for _ in 0..TRIES {
        let kind = if server.is_ipv4() {
            TYPE::A
        } else {
            TYPE::AAAA
        };
        let (query, sender) = (query(name, kind)?, sender.clone());
        std::thread::Builder::new().spawn(move || drop(sender.send(exchange(server, &query))))?;
        match replies.recv_timeout(PAUSE) {
            Ok(Ok(reply)) => return check(&reply),
            Ok(Err(error)) => fault = error.into(),
            Err(_) => {}
        }
    }
    Err(fault)
}

fn query(name: &str, kind: TYPE) -> Result<Vec<u8>> {
    let mut packet = Packet::new_query(getrandom::u32()? as u16);
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    let question = Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false);
    packet.questions.push(question);
    Ok(packet.build_bytes_vec()?)
}

fn connect(server: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    Ok(socket)
}

/// Each query has a port of its own, since a Service sends all that comes from one port to the same pod.
fn exchange(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = connect(server)?;
    socket.set_read_timeout(Some(LIMIT))?;
    socket.send(query)?;
    let mut reply = vec![0; 512];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}

fn check(reply: &[u8]) -> Result<()> {
    let reply = Packet::parse(reply).context("the answer is damaged")?;
    let code = reply.rcode();
    ensure!(code != RCODE::NameError, "the server knows no such name");
    ensure!(code == RCODE::NoError, "the server answers {code:?}");
    let mut kinds = reply.answers.iter().map(|record| record.rdata.type_code());
    ensure!(
        kinds.any(|kind| [TYPE::A, TYPE::AAAA].contains(&kind)),
        "the answer has no address"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use simple_dns::ResourceRecord;
    use simple_dns::rdata::RData;

    use super::*;

    fn reply(code: RCODE, has_address: bool) -> Vec<u8> {
        let mut packet = Packet::new_reply(1);
        *packet.rcode_mut() = code;
        let address = RData::A(Ipv4Addr::LOCALHOST.into());
        let record = ResourceRecord::new(Name::new_unchecked("a.b"), CLASS::IN, 1, address);
        packet.answers.extend(has_address.then_some(record));
        packet.build_bytes_vec().unwrap()
    }

    #[test]
    fn lost_queries_are_no_fault() {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        std::thread::spawn(move || {
            let senders = std::iter::repeat_with(|| server.recv_from(&mut [0; 512]).unwrap().1);
            for sender in senders.skip(2).take(1) {
                server
                    .send_to(&reply(RCODE::NoError, true), sender)
                    .unwrap();
            }
        });
        resolve("a.b", address).unwrap();
    }

    #[test]
    fn only_an_answer_with_an_address_passes() {
        for (code, words) in [
            (RCODE::NoError, "no address"),
            (RCODE::NameError, "no such name"),
            (RCODE::Refused, "answers Refused"),
        ] {
            let error = check(&reply(code, false)).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
        let whole = reply(RCODE::NoError, true);
        assert!((0..whole.len()).all(|length| check(&whole[..length]).is_err()));
    }
}
