//! The cluster's secret, and the keys that are derived from it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::model::ids::random_hex;
use crate::text::read_bounded;

const MIN_SECRET_CHARS: usize = 16;
const MAX_SECRET_BYTES: u64 = 4096;

/// The secret or a login cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error(
        "there is no secret at {0}, and no login: get one from an administrator for `hearth login`, or copy the file `secret` there from the master's HEARTH_HOME"
    )]
    Missing(PathBuf),
    #[error(
        "the secret in {0} is shorter than {MIN_SECRET_CHARS} characters: copy it again from the master, or delete it there to get a new one"
    )]
    TooShort(PathBuf),
    #[error("cannot use {0}: {1}")]
    Io(PathBuf, io::Error),
}

/// The whole cluster trusts whoever holds the secret, so `Debug` does not show it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn generate() -> Self {
        Self(random_hex(32))
    }

    pub fn load(path: &Path) -> Result<Self, SecretError> {
        let bytes = fs::File::open(path).and_then(|file| read_bounded(file, MAX_SECRET_BYTES));
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).map_err(io::Error::other));
        let text = text.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => SecretError::Missing(path.to_owned()),
            _ => SecretError::Io(path.to_owned(), error),
        })?;
        Self::from_text(&text).ok_or_else(|| SecretError::TooShort(path.to_owned()))
    }

    /// `None` if it is too short.
    pub fn from_text(text: &str) -> Option<Self> {
        (text.trim().len() >= MIN_SECRET_CHARS).then(|| Self(text.trim().to_owned()))
    }

    /// Of several processes that start at once, one writes the secret and all read it.
    pub(crate) fn load_or_create(path: &Path) -> Result<Self, SecretError> {
        match Self::load(path) {
            Err(SecretError::Missing(_)) => match private_file(path, &Self::generate().0)
                .and_then(|file| file.persist_noclobber(path).map_err(|failure| failure.error))
            {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(SecretError::Io(path.into(), error)),
                _ => Self::load(path),
            },
            loaded => loaded,
        }
    }

    /// The HTTP API's bearer token. The secret cannot be worked out from it.
    pub fn token(&self) -> String {
        blake3::Hash::from(self.derive("hearth 2026 http token")).to_hex().to_string()
    }

    /// Whether `offered` is the token, compared in constant time.
    pub fn is_token(&self, offered: &str) -> bool {
        blake3::hash(offered.as_bytes()) == blake3::hash(self.token().as_bytes())
    }

    /// Writes the token to `path`, unless it is there already.
    pub(crate) fn save_token(&self, path: &Path) -> Result<(), SecretError> {
        if fs::read_to_string(path).is_ok_and(|saved| self.is_token(saved.trim())) {
            return Ok(());
        }
        replace_private_file(path, &self.token())
    }

    /// `subject`, with the proof that a holder of the secret has named it for this purpose.
    pub fn seal(&self, purpose: &str, subject: &str) -> String {
        format!("{subject}.{}", self.derive_for(purpose, subject))
    }

    /// The subject of what `seal` made for this purpose. Hashes compare in constant time.
    pub fn unseal<'a>(&self, purpose: &str, sealed: &'a str) -> Option<&'a str> {
        let (subject, proof) = sealed.rsplit_once('.')?;
        (blake3::Hash::from_hex(proof).ok()? == self.derive_for(purpose, subject)).then_some(subject)
    }

    pub(crate) fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, self.0.as_bytes())
    }

    pub(crate) fn derive_for(&self, purpose: &str, subject: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.derive(purpose), subject.as_bytes())
    }
}

pub(crate) fn replace_private_file(path: &Path, text: &str) -> Result<(), SecretError> {
    private_file(path, text)
        .and_then(|file| file.persist(path).map(drop).map_err(|failure| failure.error))
        .map_err(|error| SecretError::Io(path.to_owned(), error))
}

/// A temporary file beside `path` that its owner alone can read.
fn private_file(path: &Path, text: &str) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    Ok(file)
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_first_start_writes_a_private_secret_that_survives_copying() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secret");
        assert!(matches!(Secret::load(&path), Err(SecretError::Missing(_))));

        let secret = Secret::load_or_create(&path).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!secret.is_token(&secret.0));

        fs::write(&path, format!(" {}\r\n\r\n", secret.0)).unwrap();
        assert!(Secret::load_or_create(&path).unwrap().is_token(&secret.token()));

        fs::write(&path, "").unwrap();
        assert!(matches!(Secret::load_or_create(&path), Err(SecretError::TooShort(_))));
    }
}
