//! Downloading an application's files from the master, and unpacking them.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
use std::path::Path;
use std::time::Duration;

use hearth_common::access::credential::Tenant;
use hearth_common::home::create_private_dir;
use hearth_common::protocol::{Attachment, remote};
use hearth_common::transport::{Endpoint, TransportError};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;

use crate::daemon::shared::Shared;
use crate::decider::DownloadError;
use crate::storage::tree::remove_tree;

/// A download that makes no progress for `patience` counts as interrupted.
pub(crate) async fn fetch(shared: &Shared, tenant: &Tenant, patience: Duration) -> Result<(), DownloadError> {
    let (app, area) = (&tenant.ownership.app, shared.work.area_of(&tenant.ownership.owner));
    let folder = area.files(app);
    let fetching = async {
        let (provided, place) = (area.clone(), folder.clone());
        // A file with no name, so that nothing is left whatever happens.
        let archive = blocking(move || {
            provided.provide().map_err(|error| io::Error::other(format!("{error:#}")))?;
            provided.enter(|| create_private_dir(&place).and_then(|()| tempfile::tempfile_in(&place)))?
        });
        let (archive, folder) = (download(shared, tenant, archive.await?, patience).await?, folder.clone());
        blocking(move || area.enter(|| unpack(archive, &folder))?).await
    };
    fetching.await.map_err(|error| match error {
        TransportError::Local(_) | TransportError::StreamFailed(_) => {
            DownloadError::Failed(format!("cannot put the shipped files in {}: {error}", folder.display()))
        }
        _ => {
            log::warn!("the download of the files of {app} was interrupted: {error}");
            DownloadError::Interrupted
        }
    })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, TransportError> {
    spawn_blocking(work).await.map_err(io::Error::from).flatten().map_err(TransportError::Local)
}

/// As the application, since a worker's own login reads nothing.
async fn download(shared: &Shared, tenant: &Tenant, archive: File, patience: Duration) -> Result<File, TransportError> {
    let (endpoint, app) = (Endpoint::new(&tenant.login.keys), tenant.ownership.app.clone());
    let mut archive = tokio::fs::File::from_std(archive);
    let mut connection = remote::download(&endpoint, &shared.master, app, Attachment::Files).await?;
    loop {
        match tokio::time::timeout(patience, connection.reader.receive_chunk()).await {
            Ok(Ok(Some(bytes))) => archive.write_all(&bytes).await.map_err(TransportError::Local)?,
            Ok(Ok(None)) => break,
            Ok(Err(error)) => return Err(error),
            Err(_elapsed) => return Err(TransportError::TimedOut),
        }
    }
    archive.flush().await.map_err(TransportError::Local)?;
    Ok(archive.into_std().await)
}

/// The `tar` crate writes nothing outside `folder`, whether by `..`, an absolute path or a link, and drops the
/// set-user-id bit.
fn unpack(mut archive: File, folder: &Path) -> io::Result<()> {
    archive.rewind()?;
    // A restart in place may have cut an earlier unpacking short.
    remove_tree(folder);
    fs::create_dir_all(folder)?;
    let unpacked = tar::Archive::new(BufReader::new(archive)).unpack(folder);
    unpacked.map_err(|error| {
        remove_tree(folder);
        // The crate puts the system's reason beneath its own.
        io::Error::other(format!("{:#}", anyhow::Error::new(error)))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use tar::EntryType::{self, Link, Regular, Symlink};

    use super::*;

    /// Written by hand, since the builder refuses such names.
    fn archive(entries: &[(EntryType, &str, &str)]) -> File {
        let mut builder = tar::Builder::new(tempfile::tempfile().unwrap());
        for (kind, name, target) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4755);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn an_archive_writes_only_inside_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("files"), root.path().join("outside"));
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("old"), "kept").unwrap();
        let absolute = format!("{}/new", outside.display());
        let cases: [&[_]; 5] = [
            &[(Regular, "../outside/new", "")],
            &[(Regular, &absolute, "")],
            &[(Symlink, "join_file", "../outside"), (Regular, "join_file/new", "")],
            &[(Symlink, "old", "../outside/old"), (Regular, "old", "")],
            &[(Link, "old", "../outside/old"), (Regular, "old", "")],
        ];
        for entries in cases {
            _ = unpack(archive(entries), &folder);
            assert!(!outside.join("new").exists(), "{entries:?}");
            assert_eq!(fs::read_to_string(outside.join("old")).unwrap(), "kept", "{entries:?}");
            remove_tree(&folder);
        }
        unpack(archive(&[(Regular, "bin/tool", "")]), &folder).unwrap();
        assert_eq!(folder.join("bin/tool").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
    }
}
