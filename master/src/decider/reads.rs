//! The reads of the store that are under way, and who waits for each.

use std::collections::BTreeMap;

use hearth_common::access::Principal;
use hearth_common::model::ids::{AppId, Epoch};
use hearth_common::protocol::ApplicationRequest;

use super::effect::{Effect, PeerId, ReadId, Ticket};
use super::journal::Journal;
use crate::records::Query;

pub(super) enum Reader {
    /// A request about an application that has to be brought into memory first.
    Request {
        ticket: Ticket,
        caller: Principal,
        name: String,
        request: Box<ApplicationRequest>,
    },
    /// A request that what is found answers. `name` is of its application, if it has one.
    Answer {
        ticket: Ticket,
        name: String,
    },
    Attach {
        peer: PeerId,
        caller: Principal,
        app: AppId,
        epoch: Epoch,
    },
    /// How the application has ended that another is held for.
    Dependency {
        dependent: AppId,
        name: String,
    },
}

#[derive(Default)]
pub(super) struct Reads {
    waiting: BTreeMap<ReadId, Reader>,
    made: u64,
}

impl Reads {
    /// The read sees every binding or deferred fact that was noted before it.
    pub(super) fn begin(&mut self, query: Query, reader: Reader, journal: &mut Journal) {
        self.made += 1;
        self.waiting.insert(ReadId(self.made), reader);
        journal.hurry();
        journal.emit(Effect::Read(ReadId(self.made), query));
    }

    pub(super) fn end(&mut self, read: ReadId) -> Option<Reader> {
        self.waiting.remove(&read)
    }

    pub(super) fn abandon(&mut self, gone: PeerId) {
        self.waiting.retain(|_, reader| !matches!(reader, Reader::Attach { peer, .. } if *peer == gone));
    }
}
