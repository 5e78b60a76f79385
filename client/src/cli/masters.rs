//! `hearth masters`: who they are, which of them leads, and removing one.

use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{MasterHello, MastersChange, Refusal, call};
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
                output::notice(&format!("master {id} is removed, and its state folder is of no more use"));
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
    let asking =
        async { cluster.endpoint.dial_master(&cluster.master).await?.call(&MasterHello::ChangeMasters(change)).await };
    let outcome: Result<(), Refusal> = asking.await.map_err(|error| cluster.unreachable(error))?;
    outcome?;
    link.call(call::masters()).await
}

pub(super) fn table(masters: &[MasterView]) -> String {
    let row = |master: &MasterView| {
        [master.id.to_string(), master.address.clone(), master.role.to_string(), optional(master.url.as_ref())]
    };
    headed_table(["MASTER", "ADDRESS", "ROLE", "PAGE"], masters.iter().map(row))
}
