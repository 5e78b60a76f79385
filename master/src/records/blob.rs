//! The bytes of attachments. Applications that upload the same bytes share one copy.

use bytes::Bytes;
use hearth_common::protocol::Attachment;
use serde::{Deserialize, Deserializer, Serialize};

/// The BLAKE3 hash of a blob, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobHash(pub String);

impl From<blake3::Hash> for BlobHash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Inline(#[serde(serialize_with = "hex::serialize", deserialize_with = "from_hex")] Bytes),
    File(BlobFile),
}

/// A file in the store's attachment folder, already synced to disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobFile {
    pub name: String,
    pub bytes: u64,
    pub hash: BlobHash,
}

impl Content {
    pub fn hash(&self) -> BlobHash {
        match self {
            Self::Inline(bytes) => blake3::hash(bytes).into(),
            Self::File(file) => file.hash.clone(),
        }
    }

    pub(crate) fn file(&self) -> Option<&BlobFile> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

fn from_hex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    hex::deserialize::<D, Vec<u8>>(deserializer).map(Bytes::from)
}

pub type Upload = (Attachment, Content);
