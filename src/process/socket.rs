//! Finds the socket that listens on a TCP port. A pod's containers share a network namespace even
//! when they do not share a process namespace, so a new socket shows that the target has restarted.
//!
//! It asks the kernel through sock_diag(7), which visits only the listening sockets. A read of
//! `/proc/net/tcp` would walk the table of all connections.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::{Socket, Type};

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST_DUMP: u16 = 0x301;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u32 = 10;
/// The length of `nlmsghdr`.
const HEADER: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    inode: u32,
}

impl Listener {
    /// Finds the listener on this port. If `address` is given, the listener must serve that
    /// address.
    pub(crate) fn find(address: Option<IpAddr>, port: u16) -> io::Result<Option<Self>> {
        let serves = |listener: &Self| {
            let bound = listener.address.ip().to_canonical();
            bound.is_unspecified() || address.is_none_or(|address| address == bound)
        };
        // A kernel without IPv6 may refuse the query for IPv6 sockets.
        let both = [listeners(AF_INET, port)?, listeners(AF_INET6, port).unwrap_or_default()];
        Ok(both.concat().into_iter().find(serves))
    }

    pub(crate) fn is_open(self) -> io::Result<bool> {
        let family = if self.address.is_ipv4() { AF_INET } else { AF_INET6 };
        Ok(listeners(family, self.address.port())?.contains(&self))
    }

    #[cfg(test)]
    pub(crate) fn with_inode(inode: u32) -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, 10259).into(), inode }
    }
}

/// Returns the address at which to reach a server that is bound to `bound`. A Go server on `::`
/// accepts IPv4 too, even on a host where IPv6 is disabled.
pub(crate) fn reachable(bound: SocketAddr) -> SocketAddr {
    if bound.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, bound.port()).into() } else { bound }
}

fn listeners(family: u8, port: u16) -> io::Result<Vec<Listener>> {
    let kind = Type::DGRAM.nonblocking();
    let mut kernel = Socket::new(AF_NETLINK.into(), kind, Some(NETLINK_SOCK_DIAG.into()))?;
    kernel.write_all(&request(family, port))?;
    let mut found = Vec::new();
    let mut buffer = [0; 8192];
    loop {
        let length = kernel.read(&mut buffer)?;
        let mut messages = buffer.get(..length).unwrap_or_default();
        while let Some(length) = field(messages, 0).map(u32::from_ne_bytes) {
            match field(messages, 4).map(u16::from_ne_bytes) {
                Some(SOCK_DIAG_BY_FAMILY) => found.extend(listener(messages, port)),
                Some(NLMSG_DONE) if field(messages, HEADER) == Some([0; 4]) => return Ok(found),
                _ => return Err(io::Error::other("the kernel does not list its sockets")),
            }
            messages = messages.get(HEADER.max(length as usize)..).unwrap_or_default();
        }
    }
}

/// Builds the request: an `nlmsghdr`, followed by an `inet_diag_req_v2` that filters by local port.
fn request(family: u8, port: u16) -> Vec<u8> {
    [
        &72_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST_DUMP.to_ne_bytes(),
        &[0; 8],
        &[family, IPPROTO_TCP, 0, 0],
        &(1_u32 << TCP_LISTEN).to_ne_bytes(),
        &port.to_be_bytes(),
        &[0; 46],
    ]
    .concat()
}

/// Reads the family, the local address and the inode of an `inet_diag_msg`.
fn listener(message: &[u8], port: u16) -> Option<Listener> {
    let address: IpAddr = match field(message, HEADER)? {
        [AF_INET] => Ipv4Addr::from(field::<4>(message, HEADER + 8)?).into(),
        _ => Ipv6Addr::from(field::<16>(message, HEADER + 8)?).into(),
    };
    let inode = u32::from_ne_bytes(field(message, HEADER + 68)?);
    Some(Listener { address: (address, port).into(), inode })
}

fn field<const N: usize>(message: &[u8], offset: usize) -> Option<[u8; N]> {
    message.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_that_is_bound_again_has_another_listener() {
        let first = TcpListener::bind("127.0.0.7:0").unwrap();
        let address = first.local_addr().unwrap();
        let find = |ip: IpAddr| Listener::find(Some(ip), address.port()).unwrap();
        let old = find(address.ip()).unwrap();
        assert_eq!((old.address, old.is_open().unwrap()), (address, true));
        assert_eq!(find([127, 0, 0, 8].into()), None);

        drop(first);
        assert_eq!(find(address.ip()), None);
        let _second = TcpListener::bind(address).unwrap();
        assert!(!old.is_open().unwrap());
        assert!(find(address.ip()).is_some_and(|new| new != old));
    }
}
