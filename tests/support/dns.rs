//! A DNS server that sends whatever a test tells it to.

use std::{
    io::{Read, Write},
    net::{SocketAddr, UdpSocket},
    sync::Arc,
};

use super::{DEADLINE, http::Listener};

pub struct Server {
    pub address: SocketAddr,
    _tcp: Listener,
}

impl Server {
    /// `answer` is given the query and whether it came over TCP, and returns the messages to send.
    pub fn start(answer: impl Fn(&[u8], bool) -> Vec<Vec<u8>> + Send + Sync + 'static) -> Self {
        let answer = Arc::new(answer);
        let both = |_| {
            let answer = answer.clone();
            let tcp = Listener::new(move |mut stream| {
                let mut length = [0; 2];
                stream.read_exact(&mut length)?;
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                stream.read_exact(&mut query)?;
                let message = answer(&query, true).remove(0);
                stream.write_all(&[&(message.len() as u16).to_be_bytes(), &message[..]].concat())
            });
            Some((UdpSocket::bind(tcp.address).ok()?, tcp))
        };
        // The port that TCP got may be taken for UDP.
        let (udp, tcp) = (0..20).find_map(both).unwrap();
        udp.set_read_timeout(Some(4 * DEADLINE)).unwrap();
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, peer)) = udp.recv_from(&mut query) {
                for message in answer(&query[..length], false) {
                    let _ = udp.send_to(&message, peer);
                }
            }
        });
        Self { address: tcp.address, _tcp: tcp }
    }
}

/// The reply to `query` with this response code and this many A records.
pub fn reply(query: &[u8], code: u8, records: u8) -> Vec<u8> {
    let name_end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap();
    let mut message = query[..name_end + 5].to_vec();
    message[2..12].copy_from_slice(&[0x81, 0x80 | code, 0, 1, 0, records, 0, 0, 0, 0]);
    for last in 0..records {
        message.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4, 192, 0, 2, last]);
    }
    message
}
