//! `hearth fetch`: copies home the files that an application left in Hearth's folders.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, ensure};
use hearth_common::model::application::ApplicationKind;
use hearth_common::model::history::AttemptState;
use hearth_common::model::ids::{AppId, AttemptId, ExecutorId};
use hearth_common::protocol::{LeftFile, LogId, TaskFilter, WorkerRequest, call};
use hearth_common::text::count;
use hearth_common::transport::{Connection, TransportError};
use hearth_common::view::{ApplicationView, TaskView};
use tempfile::NamedTempFile;

use super::context::{AppArgument, Context};
use super::executor_logs::{Log, carry_on};
use super::exit::Exit;
use super::kept::{count_kept, tell_of_kept};
use super::output;
use crate::error::Absent;
use crate::link::{Attempts, Link, attempt_id};

#[derive(clap::Args)]
pub struct Fetch {
    #[command(flatten)]
    app: AppArgument,
    /// Where to put them. A file that is there already stays, and the new one gets its task's name added
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

/// One task, or one executor of a service, that may have left files.
struct Author {
    /// Such as `main-3`.
    name: String,
    executor: ExecutorId,
    attempt: Option<AttemptId>,
    /// Whether the history says that it has. One that was cut short could not say.
    has_left_files: bool,
}

impl Fetch {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (mut session, view) = context.application(&self.app.app, &self.app.master).await?;
        let (authors, unlisted) = authors(&mut session.link, &view).await?;
        let mut fetcher =
            Fetcher { link: &mut session.link, app: &view.id, folder: &self.folder, connection: None, new: 0, same: 0 };
        let mut exit = Exit::Success;
        if unlisted > 0 {
            let tasks = count(unlisted, "finished task");
            exit = Exit::report(
                Absent(format!(
                    "the files of {tasks} cannot be found: the master has not stored their history, as on a full disk"
                ))
                .into(),
            );
        }
        for author in &authors {
            match fetcher.fetch(author).await {
                Err(error) if error.is::<TransportError>() && !author.has_left_files => {}
                fetched => exit = exit.max(carry_on(fetched)?),
            }
        }
        let (id, folder) = (&view.id, self.folder.display());
        output::notice(&match (fetcher.new, fetcher.same) {
            (0, 0) if exit == Exit::Success => format!("{id} has left no files in Hearth's folders"),
            (new, 0) => format!("fetched {} into {folder}", count(new, "file")),
            (new, same) => format!("fetched {} into {folder}, which had {same} already", count(new, "file")),
        });
        Ok(exit)
    }
}

/// Of each task, the attempt that counts, or else its latest. Also says how many finished tasks the history lacks.
async fn authors(link: &mut Link, view: &ApplicationView) -> anyhow::Result<(Vec<Author>, u64)> {
    if view.kind == ApplicationKind::Service {
        let author = |id| Author { name: format!("executor-{id}"), executor: id, attempt: None, has_left_files: true };
        return Ok((
            view.executors.iter().filter(|it| it.pid.is_some()).map(|executor| author(executor.id)).collect(),
            0,
        ));
    }
    let mut chosen = BTreeMap::<_, Author>::new();
    let mut attempts = Attempts { app: view.id.clone(), filter: TaskFilter::default(), after: None };
    let stages = link.call(call::progress(&view.id)).await?.stages;
    tell_of_kept(&stages, "fetch");
    let (mut finished, mut unlisted) = (None, view.tasks.finished.saturating_sub(count_kept(&stages)));
    while let Some(page) = attempts.next_page(link).await? {
        for attempt @ TaskView { stage, step, index, executor, state, left_files, .. } in &page {
            let task = (*stage, *index);
            if *state == AttemptState::Finished {
                finished = Some(task);
                unlisted = unlisted.saturating_sub(1);
            } else if finished == Some(task) {
                continue;
            }
            chosen.remove(&task);
            if left_files.is_some() || matches!(state, AttemptState::Killed | AttemptState::Lost) {
                let (name, attempt) = (format!("{}-{index}", step.replace('/', "_")), Some(attempt_id(attempt)));
                chosen
                    .insert(task, Author { name, executor: *executor, attempt, has_left_files: left_files.is_some() });
            }
        }
    }
    let mut authors: Vec<_> = chosen.into_values().collect();
    // So that one connection serves all of an executor's tasks.
    authors.sort_by_key(|author| author.executor);
    Ok((authors, unlisted))
}

struct Fetcher<'a> {
    link: &'a mut Link,
    app: &'a AppId,
    folder: &'a Path,
    connection: Option<(ExecutorId, Connection)>,
    /// How many files were written, and how many were there already.
    new: u64,
    same: u64,
}

impl Fetcher<'_> {
    async fn fetch(&mut self, author: &Author) -> anyhow::Result<()> {
        let unfetched = || format!("cannot fetch the files of {}", author.name);
        let (mut connection, files) = self.list(author).await.with_context(unfetched)?;
        for file in files {
            let path = file.path.as_path();
            ensure!(
                path.components().all(|part| matches!(part, Component::Normal(_))),
                "{} is no relative path",
                file.path
            );
            let path = self.folder.join(path);
            self.receive(&mut connection, &file, &path, author)
                .await
                .with_context(|| format!("cannot fetch {}", path.display()))?;
        }
        self.connection = Some((author.executor, connection));
        Ok(())
    }

    async fn list(&mut self, author: &Author) -> anyhow::Result<(Connection, Vec<LeftFile>)> {
        let request =
            WorkerRequest::ReadLeft { app: self.app.clone(), executor: author.executor, attempt: author.attempt };
        let ask = async |mut connection: Connection| {
            let files = connection.call::<Result<Vec<LeftFile>, String>>(&request).await?;
            Ok::<_, TransportError>((connection, files.map_err(TransportError::StreamFailed)?))
        };
        if let Some((_, connection)) = self.connection.take().filter(|(executor, _)| *executor == author.executor) {
            return Ok(ask(connection).await?);
        }
        let Log { endpoint, node, holders, .. } =
            Log::locate(self.link, self.app, LogId::Executor(author.executor)).await?;
        let mut listed = Err(TransportError::StreamFailed("no worker runs there".to_owned()));
        for holder in &holders {
            if listed.is_err() {
                listed = async { ask(endpoint.dial_worker(holder).await?).await }.await;
            }
        }
        listed.with_context(|| format!("from {node}"))
    }

    /// One task can leave a link where another leaves a folder, and they need not be the caller's tasks.
    fn check_inside(&self, folder: &Path) -> anyhow::Result<()> {
        let mut below = folder.ancestors().take_while(|folder| *folder != self.folder);
        if let Some(existing) = below.find(|folder| folder.symlink_metadata().is_ok()) {
            let stays = existing.canonicalize()?.starts_with(self.folder.join(".").canonicalize()?);
            ensure!(
                stays,
                "a link at {} leads out of the folder: remove it, or fetch into another",
                existing.display()
            );
        }
        Ok(())
    }

    /// Puts it at `path` or, where something else is, beside that.
    async fn receive(
        &mut self,
        connection: &mut Connection,
        file: &LeftFile,
        path: &Path,
        author: &Author,
    ) -> anyhow::Result<()> {
        let parent = path.parent().unwrap_or(self.folder);
        self.check_inside(parent)?;
        fs::create_dir_all(parent)?;
        let mut copy = NamedTempFile::new_in(parent)?;
        if file.link.is_none() {
            while let Some(bytes) = connection.reader.receive_chunk().await? {
                io::Write::write_all(&mut copy, &bytes)?;
            }
            copy.as_file().set_permissions(Permissions::from_mode(file.mode & 0o777))?;
        }
        let is_same = |there: &Path| match &file.link {
            Some(target) => fs::read_link(there).is_ok_and(|found| found == target.as_path()),
            None => there.is_file() && hash(there).is_ok_and(|found| hash(copy.path()).is_ok_and(|own| own == found)),
        };
        let is_free = |there: &Path| there.symlink_metadata().is_err();
        let beside = path.with_added_extension(&author.name);
        let numbered = (2..).map(|number: u64| beside.with_added_extension(number.to_string()));
        let mut places = [path.to_owned(), beside.clone()].into_iter().chain(numbered);
        let place = places.find(|place| is_free(place) || is_same(place)).expect("the numbers have no end");
        if !is_free(&place) {
            self.same += 1;
            return Ok(());
        }
        match &file.link {
            Some(target) => symlink(target.as_path(), &place)?,
            None => _ = copy.persist_noclobber(&place)?,
        }
        if place != path {
            output::notice(&format!("{} exists and differs, so this one is {}", path.display(), place.display()));
        }
        self.new += 1;
        Ok(())
    }
}

fn hash(path: &Path) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize())
}
