//! The framing of PostgreSQL's protocol.

use std::io::{self, Read};

pub const QUERY: u8 = b'Q';
pub const ERROR: u8 = b'E';
pub const COPY_BOTH: u8 = b'W';
pub const COPY_DATA: u8 = b'd';

/// Bytes behind their length, which counts itself. A startup packet is no more than that.
pub fn counted(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [[kind].as_slice(), &counted(body)].concat()
}

pub fn read_counted(input: &mut impl Read, body: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    body.resize(u32::from_be_bytes(length).saturating_sub(4) as usize, 0);
    input.read_exact(body)
}

/// Returns the type of the next message.
pub fn read_message(input: &mut impl Read, body: &mut Vec<u8>) -> io::Result<u8> {
    let mut kind = [0];
    input.read_exact(&mut kind)?;
    read_counted(input, body)?;
    Ok(kind[0])
}
