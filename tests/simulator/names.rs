//! What Hearth calls the simulated machines, connections and queues.

use hearth_common::access::Principal;
use hearth_common::transport::address::Address;
use hearth_master::decider::PeerId;

use crate::kernel::{Host, Socket};

pub(crate) const QUEUES: [&str; 3] = ["default", "urgent", CAPPED_QUEUE];
pub(crate) const CAPPED_QUEUE: &str = "capped";
/// Just enough for the largest barrier stage.
pub(crate) const CAPPED_QUEUE_CORES: u32 = 4;

pub(crate) fn node_name(node: usize) -> String {
    format!("n{node}")
}

/// A worker's port is the number of its node, so its successor has the same address.
pub(crate) fn host_at(address: &Address) -> Host {
    Host::Node(address.port.into())
}

/// The master's name for the connection of this dialler's socket.
pub(crate) fn peer_id(socket: Socket) -> PeerId {
    PeerId(socket.peer().0)
}

pub(crate) fn owner() -> Principal {
    Principal::holder_of_secret("owner".parse().unwrap())
}
