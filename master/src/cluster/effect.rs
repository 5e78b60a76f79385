//! What the decider asks of the world.

use hearth_common::address::Address;
use hearth_common::ids::WorkerId;
use hearth_common::protocol::{Answer, MasterToClient, MasterToWorker, Refusal};

use crate::records::{Changes, Query, Upload};

/// One connection of a worker or a client. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64);

/// One request that awaits its answer. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadId(pub(super) u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    ToWorker(PeerId, MasterToWorker),
    ToClient(PeerId, MasterToClient),
    /// Close the connection, after what was sent on it.
    Close(PeerId),
    Answer(Ticket, Result<Answer, Refusal>),
    /// Leads to `handle_redial`.
    Redial(WorkerId, Address),
    /// Leads to `handle_stored` or `handle_store_failed`. There is one at a time.
    Store(Box<Changes>),
    /// Leads to `handle_read`.
    Read(ReadId, Query),
    /// No application came of these.
    Discard(Vec<Upload>),
}
