//! The sandbox's network: the node's addresses on the loopback device, and no way out. See rtnetlink(7).

use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

const LOOPBACK: u32 = 1;
const RTM_NEWLINK: u16 = 16;
const RTM_NEWADDR: u16 = 20;
const REQUEST_AND_ACKNOWLEDGE: u16 = 0x1 | 0x4;
const IFF_UP: u32 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_F_NODAD: u8 = 2;
const HEADER_BYTES: usize = 16;

pub fn configure(addresses: &[IpAddr]) -> Result<()> {
    // struct ifinfomsg: family and type, index, flags, and the flags to change.
    let link = [0, LOOPBACK, IFF_UP, IFF_UP].map(u32::to_ne_bytes).concat();
    request(RTM_NEWLINK, &link).context("cannot bring the sandbox's network up")?;
    for address in addresses {
        request(RTM_NEWADDR, &address_message(*address))
            .with_context(|| format!("cannot give the sandbox the address {address}"))?;
    }
    Ok(())
}

fn address_message(address: IpAddr) -> Vec<u8> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (AddressFamily::Inet, address.octets().to_vec()),
        IpAddr::V6(address) => (AddressFamily::Inet6, address.octets().to_vec()),
    };
    // struct ifaddrmsg: family, prefix length, flags, scope and index. One attribute follows.
    let mut message = vec![family as u8, (octets.len() * 8) as u8, IFA_F_NODAD, 0];
    message.extend(LOOPBACK.to_ne_bytes());
    message.extend(
        [4 + octets.len() as u16, IFA_LOCAL]
            .map(u16::to_ne_bytes)
            .concat(),
    );
    message.extend(octets);
    message
}

fn request(kind: u16, body: &[u8]) -> Result<()> {
    let socket = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let mut message = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes().to_vec();
    message.extend(
        [kind, REQUEST_AND_ACKNOWLEDGE]
            .map(u16::to_ne_bytes)
            .concat(),
    );
    message.resize(HEADER_BYTES, 0);
    message.extend(body);
    send(socket.as_raw_fd(), &message, MsgFlags::empty())?;

    let mut answer = [0; 256];
    recv(socket.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let error = i32::from_ne_bytes(answer[HEADER_BYTES..HEADER_BYTES + 4].try_into()?);
    ensure!(
        error == 0,
        std::io::Error::from_raw_os_error(error.saturating_neg())
    );
    Ok(())
}
