//! Messages and byte streams over one connection.

use std::io::Read;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::abandon::Abandonable;
use super::{TransportError, codec};

const CHUNK_BYTES: usize = 128 << 10;
/// Small, because a master has one such buffer for each worker. It grows with the frames.
const MIN_READ_BYTES: usize = 1 << 10;
/// How long a peer that was refused may go on sending, so that it gets to read the refusal.
pub const REFUSAL_PATIENCE: Duration = Duration::from_secs(60);

/// A byte stream is any number of `Data` frames, then `End` or `Failed`. So a cut connection never passes for
/// the end of the data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Chunk {
    Data(Bytes),
    End,
    Failed(String),
}

pub struct Connection {
    pub reader: FrameReader,
    pub writer: FrameWriter,
}

impl Connection {
    /// Frames over a stream that needs no handshake, such as a Unix socket in a private folder.
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + Sync + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            reader: FrameReader { stream: Box::new(reader), buffer: BytesMut::new() },
            writer: FrameWriter { stream: Box::new(writer), buffer: Vec::new() },
        }
    }

    /// Once `signal` has come, the connection counts as closed. It is polled only while something waits for the peer.
    pub(super) fn abandon_at(self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        let (Self { reader, writer }, signal) = (self, Some(signal.boxed().shared()));
        Self {
            reader: FrameReader {
                stream: Box::new(Abandonable { stream: reader.stream, signal: signal.clone() }),
                ..reader
            },
            writer: FrameWriter { stream: Box::new(Abandonable { stream: writer.stream, signal }), ..writer },
        }
    }

    /// Sends a message and waits for the one that answers it.
    pub async fn call<A: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<A, TransportError> {
        self.writer.send(request).await?;
        self.reader.receive().await
    }

    /// Ends the conversation. Whatever the peer waits for fails with [`TransportError::Forbidden`].
    pub async fn forbid(mut self, words: &str) -> Result<(), TransportError> {
        self.writer.write(&codec::encode_refusal(words)).await?;
        _ = tokio::time::timeout(REFUSAL_PATIENCE, self.reader.skip_to_end()).await;
        Ok(())
    }

    /// Passes bytes both ways until both have ended or either fails.
    pub async fn relay(self, other: Self) -> Result<(), TransportError> {
        tokio::try_join!(self.reader.forward(other.writer), other.reader.forward(self.writer)).map(drop)
    }
}

pub struct FrameReader {
    stream: Box<dyn AsyncRead + Send + Sync + Unpin>,
    buffer: BytesMut,
}

impl FrameReader {
    /// Loses nothing if it is cancelled.
    pub async fn receive<M: DeserializeOwned>(&mut self) -> Result<M, TransportError> {
        loop {
            if let Some(message) = codec::decode(&mut self.buffer)? {
                return Ok(message);
            }
            self.fill().await?;
        }
    }

    /// The next piece of a byte stream, or `None` at its end. Loses nothing if it is cancelled.
    pub async fn receive_chunk(&mut self) -> Result<Option<Bytes>, TransportError> {
        match self.receive().await? {
            Chunk::Data(bytes) => Ok(Some(bytes)),
            Chunk::End => Ok(None),
            Chunk::Failed(cause) => Err(TransportError::StreamFailed(cause)),
        }
    }

    /// Copies one byte stream to `sink`, and returns its length.
    pub async fn receive_stream(&mut self, sink: &mut (impl AsyncWrite + Unpin)) -> Result<u64, TransportError> {
        let mut length = 0;
        while let Some(bytes) = self.receive_chunk().await? {
            sink.write_all(&bytes).await.map_err(TransportError::Local)?;
            length += bytes.len() as u64;
        }
        sink.flush().await.map_err(TransportError::Local)?;
        Ok(length)
    }

    /// Reads and drops all that comes until the connection ends. Closing with bytes unread would reset it, and the
    /// peer could miss what was last sent to it.
    pub async fn skip_to_end(mut self) {
        _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
    }

    async fn fill(&mut self) -> Result<(), TransportError> {
        self.buffer.reserve(self.buffer.len().max(MIN_READ_BYTES));
        match self.stream.read_buf(&mut self.buffer).await? {
            0 => Err(TransportError::Closed),
            _ => Ok(()),
        }
    }

    async fn forward(mut self, mut to: FrameWriter) -> Result<(), TransportError> {
        loop {
            to.write(&self.buffer).await?;
            self.buffer.clear();
            self.buffer.reserve(16 * MIN_READ_BYTES);
            match self.fill().await {
                Err(TransportError::Closed) => return to.close().await,
                filled => filled?,
            }
        }
    }
}

pub struct FrameWriter {
    stream: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    buffer: Vec<u8>,
}

impl FrameWriter {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), TransportError> {
        self.queue(message)?;
        self.flush().await
    }

    /// Holds a message back, so that it shares a write with the next `send` or `flush`.
    pub fn queue(&mut self, message: &impl Serialize) -> Result<(), TransportError> {
        codec::encode(message, &mut self.buffer)
    }

    pub async fn flush(&mut self) -> Result<(), TransportError> {
        self.write(&[]).await
    }

    /// Sends all of a file, or another source that may block, as one byte stream, and returns its length.
    /// A failure to read it is passed on to the receiver.
    pub async fn send_stream(&mut self, mut source: impl Read + Send + 'static) -> Result<u64, TransportError> {
        let mut length = 0;
        loop {
            let reading = tokio::task::spawn_blocking(move || {
                let mut bytes = Vec::with_capacity(CHUNK_BYTES);
                let read = source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut bytes);
                (source, read.map(|_| bytes))
            });
            let (rest, read) = reading.await.map_err(|cancelled| TransportError::Local(cancelled.into()))?;
            source = rest;
            let bytes = match read {
                Ok(bytes) => bytes,
                Err(error) => {
                    self.send(&Chunk::Failed(error.to_string())).await?;
                    return Err(TransportError::Local(error));
                }
            };
            length += bytes.len() as u64;
            if bytes.len() < CHUNK_BYTES {
                return self.send_bytes(bytes.into()).await.map(|()| length);
            }
            self.send(&Chunk::Data(bytes.into())).await?;
        }
    }

    /// Sends `bytes` as one byte stream, or as the rest of one.
    pub async fn send_bytes(&mut self, bytes: Bytes) -> Result<(), TransportError> {
        self.queue_bytes(bytes).await?;
        self.flush().await
    }

    /// The same, but it holds the stream's last piece back, as [`Self::queue`] does.
    pub async fn queue_bytes(&mut self, mut bytes: Bytes) -> Result<(), TransportError> {
        while bytes.len() > CHUNK_BYTES {
            self.send(&Chunk::Data(bytes.split_to(CHUNK_BYTES))).await?;
        }
        if !bytes.is_empty() {
            self.queue(&Chunk::Data(bytes))?;
        }
        self.queue(&Chunk::End)
    }

    /// For what is already encoded.
    pub(super) fn queue_encoded(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// Writes what is queued, then frames that are already encoded. Each write wakes the peer, so they share one.
    pub(super) async fn write(&mut self, frames: &[u8]) -> Result<(), TransportError> {
        self.stream.write_all_buf(&mut Buf::chain(self.buffer.as_slice(), frames)).await?;
        self.buffer.clear();
        Ok(self.stream.flush().await?)
    }

    pub(super) async fn close(mut self) -> Result<(), TransportError> {
        Ok(self.stream.shutdown().await?)
    }
}
