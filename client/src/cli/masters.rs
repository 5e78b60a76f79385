//! `hearth masters`: who they are, which of them leads, and removing one.

use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{MasterHello, MastersChange, Refusal, RefusalKind, call};
use hearth_common::text::printable;
use hearth_common::transport::TransportError;
use hearth_common::view::masters::{MasterRole, MasterView, Quorum};

use super::context::{Context, MasterFlag};
use super::exit::Exit;
use super::output::{self, headed_table, optional};
use crate::link::Link;
use crate::run::RunError;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Masters {
    #[command(subcommand)]
    change: Option<Change>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterFlag,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Change {
    /// Let another master lead, as before work on the leader's machine
    HandOver {
        /// The id of that master [default: the follower that is furthest]
        id: Option<MasterId>,
        #[command(flatten)]
        master: MasterFlag,
    },
    /// Take a master out of the cluster. If it still runs, it stops
    Remove {
        /// The id of that master
        id: MasterId,
        #[command(flatten)]
        master: MasterFlag,
    },
}

impl Masters {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match self.change {
            None => return list(context.standing_cluster(&self.master)?, self.json).await,
            Some(Change::HandOver { id, master }) => {
                let masters = change(context.standing_cluster(&master)?, MastersChange::HandOver(id)).await?;
                for leader in masters.iter().filter(|master| master.role == MasterRole::Leader) {
                    output::notice(&printable(&format!("master {} at {} leads now", leader.id, leader.address)));
                }
            }
            Some(Change::Remove { id, master }) => {
                let masters = change(context.standing_cluster(&master)?, MastersChange::Remove(id)).await?;
                output::notice(&format!(
                    "master {id} is removed: delete its state folder, which holds users' variables"
                ));
                if let Some(warning) = Quorum::of(&masters).warning() {
                    output::notice(&printable(&warning));
                }
            }
        }
        Ok(Exit::Success)
    }
}

/// Without a leader, it lists what this command found out by dialling them, and fails.
async fn list(mut link: Link, json: bool) -> anyhow::Result<Exit> {
    let listed = link.call(call::masters()).await;
    if let Ok(masters) | Err(RunError::Unreachable { cause: TransportError::NoLeader(masters), .. }) = &listed {
        if json { output::print_json(masters) } else { output::print(&table(masters)) }?;
    }
    if let Some(warning) = Quorum::of(&listed?).warning() {
        output::notice(&printable(&warning));
    }
    Ok(Exit::Success)
}

/// Returns the masters as they are afterwards.
async fn change(mut link: Link, change: MastersChange) -> Result<Vec<MasterView>, RunError> {
    let cluster = &link.cluster;
    let ask =
        async || cluster.endpoint.dial_master(&cluster.master).await?.call(&MasterHello::ChangeMasters(change)).await;
    see_through(change, ask).await.map_err(|error| cluster.unreachable(error))??;
    link.call(call::masters()).await
}

/// A removal whose answer is lost is asked of the next leader, which may find it done. A hand-over would happen twice.
async fn see_through(
    change: MastersChange,
    mut ask: impl AsyncFnMut() -> Result<Result<(), Refusal>, TransportError>,
) -> Result<Result<(), Refusal>, TransportError> {
    match (ask().await, change) {
        (Err(TransportError::Closed), MastersChange::Remove(_)) => match ask().await? {
            Err(refusal) if refusal.kind == RefusalKind::NotFound => Ok(Ok(())),
            outcome => Ok(outcome),
        },
        (outcome, _) => outcome,
    }
}

pub(super) fn table(masters: &[MasterView]) -> String {
    let row = |master: &MasterView| {
        [master.id.to_string(), master.address.clone(), master.role.to_string(), optional(master.url.as_ref())]
    };
    headed_table(["MASTER", "ADDRESS", "ROLE", "PAGE"], masters.iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_removal_whose_answer_was_lost_succeeds_once() {
        let (lost, unknown) = (|| Err(TransportError::Closed), || Ok(Err(RefusalKind::NotFound.because("no master"))));
        let removal = MastersChange::Remove(1.into());
        let cases = [
            (removal, vec![lost(), unknown()], true),
            (removal, vec![lost(), Ok(Ok(()))], true),
            (removal, vec![unknown()], false),
            (MastersChange::HandOver(None), vec![lost()], false),
        ];
        for (case, (change, answers, succeeds)) in cases.into_iter().enumerate() {
            let mut answers = answers.into_iter();
            let outcome = see_through(change, async || answers.next().unwrap()).await;
            assert_eq!((matches!(outcome, Ok(Ok(()))), answers.len()), (succeeds, 0), "case {case}");
        }
    }
}
