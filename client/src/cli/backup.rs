//! `hearth backup`: a state folder to start a master from.

use std::path::{self, Component, Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, ensure};
use hearth_common::home::create_private_dir;
use hearth_common::protocol::{MasterHello, Refusal};
use hearth_common::transport::{FrameReader, TransportError};
use hearth_common::units::Size;
use tempfile::{NamedTempFile, TempPath};

use super::context::{Context, MasterFlag};
use super::exit::Exit;
use super::output;
use crate::run::RunError;

#[derive(clap::Args)]
pub struct Backup {
    /// A folder that is new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    master: MasterFlag,
}

impl Backup {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (folder, shown) = (path::absolute(&self.folder)?, self.folder.display());
        let unwritable = || format!("cannot write the backup to {shown}");
        let is_free = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            entries => entries.with_context(unwritable)?.next().is_none(),
        };
        ensure!(is_free, "{shown} is not empty, and a backup overwrites nothing: name a new folder");

        let cluster = context.standing_cluster(&self.master)?.cluster;
        let asking = async {
            let mut connection = cluster.endpoint.dial_master(&cluster.master).await?;
            Ok((connection.call::<Result<Vec<String>, Refusal>>(&MasterHello::Backup).await?, connection))
        };
        let (paths, mut connection) = asking.await.map_err(|error| cluster.unreachable(error))?;
        let paths = paths.map_err(RunError::from)?;

        // Each file gets its name once all are whole, and the database, which comes first, gets it last. So no master
        // starts from a part of a backup.
        create_private_dir(&folder).with_context(unwritable)?;
        let (mut files, mut bytes) = (Vec::new(), 0);
        for path in paths {
            ensure!(
                Path::new(&path).components().all(|part| matches!(part, Component::Normal(_))),
                "the master sent {path:?}"
            );
            let (file, length) = receive(&mut connection.reader, &folder).await.with_context(unwritable)?;
            files.push((file, folder.join(path)));
            bytes += length;
        }
        for (file, path) in files.into_iter().rev() {
            keep(file, &path).with_context(unwritable)?;
        }
        output::notice(&format!("{shown} holds a backup of {}: a master starts from it with --state-dir", Size(bytes)));
        Ok(Exit::Success)
    }
}

async fn receive(reader: &mut FrameReader, folder: &Path) -> Result<(TempPath, u64), TransportError> {
    let (file, path) = NamedTempFile::new_in(folder).map_err(TransportError::Local)?.into_parts();
    let mut file = tokio::fs::File::from_std(file);
    let length = reader.receive_stream(&mut file).await?;
    file.sync_all().await.map_err(TransportError::Local)?;
    Ok((path, length))
}

fn keep(file: TempPath, path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_dir(folder)?;
    file.persist(path)?;
    fs::File::open(folder)?.sync_all()
}
