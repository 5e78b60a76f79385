//! Frames: a four-byte big-endian length, then one message in bincode. No other module knows the encoding.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TransportError;
use crate::access::credential::MAX_CREDENTIAL_BYTES;

pub(crate) const MAX_FRAME_BYTES: usize = 32 << 20;
const HEADER_BYTES: usize = 4;
/// Set in the length of a frame that holds a refusal in words. That can stand in place of any message, and is the last.
const REFUSAL: u32 = 1 << 31;

/// The limit stops a claimed length from being allocated. bincode charges a one-byte number at its full width,
/// hence the factor.
const CONFIG: Configuration<LittleEndian, Varint, Limit<{ 8 * MAX_FRAME_BYTES }>> =
    bincode::config::standard().with_limit();

/// Appends one frame to `buffer`, or nothing on an error.
pub fn encode<M: Serialize>(message: &M, buffer: &mut Vec<u8>) -> Result<(), TransportError> {
    let start = buffer.len();
    buffer.extend_from_slice(&[0; HEADER_BYTES]);
    let error = match bincode::serde::encode_into_std_write(message, buffer, CONFIG) {
        Ok(length) if length <= MAX_FRAME_BYTES => {
            buffer[start..][..HEADER_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
            return Ok(());
        }
        Ok(length) => TransportError::FrameTooLarge(length),
        Err(error) => TransportError::Malformed(error.to_string()),
    };
    buffer.truncate(start);
    Err(error)
}

pub(super) fn encode_refusal(words: &str) -> Vec<u8> {
    [&(REFUSAL | words.len() as u32).to_be_bytes(), words.as_bytes()].concat()
}

/// Takes one message off the front of `buffer`, if a whole frame is there.
pub fn decode<M: DeserializeOwned>(buffer: &mut BytesMut) -> Result<Option<M>, TransportError> {
    let Some((header, rest)) = buffer.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let header = u32::from_be_bytes(*header);
    let length = (header & !REFUSAL) as usize;
    if length > MAX_FRAME_BYTES {
        return Err(TransportError::FrameTooLarge(length));
    }
    let Some(body) = rest.get(..length) else { return Ok(None) };
    if header & REFUSAL != 0 {
        return Err(TransportError::Forbidden(String::from_utf8_lossy(body).into_owned()));
    }
    let (message, used) = bincode::serde::decode_from_slice(body, CONFIG)
        .map_err(|error| TransportError::Malformed(error.to_string()))?;
    if used < length {
        return Err(TransportError::Malformed(format!("{} bytes follow it", length - used)));
    }
    buffer.advance(HEADER_BYTES + length);
    Ok(Some(message))
}

/// The body of a stranger's frame. No length that it claims makes this allocate much.
pub(super) fn decode_small<M: DeserializeOwned>(body: &[u8]) -> Result<M, TransportError> {
    let config = bincode::config::standard().with_limit::<{ 2 * MAX_CREDENTIAL_BYTES }>();
    bincode::serde::decode_from_slice(body, config).map(|(message, _)| message).map_err(|_| TransportError::Foreign)
}
