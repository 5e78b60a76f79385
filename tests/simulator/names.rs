//! What Hearth calls the simulated machines, connections and queues.

use hearth_common::address::Address;
use hearth_master::cluster::PeerId;

use crate::kernel::{Host, Socket};

pub(crate) const QUEUES: [&str; 2] = ["default", "urgent"];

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
